# Set the image and the storage URL, and create the Secrets as docs/deploy.md shows.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: millrace
resources:
  - namespace.yaml
  - supervisors.yaml
  - workers.yaml
images:
  - name: millrace
    newName: millrace
    newTag: 0.1.0
# The name gets a hash, so a change here restarts the pods one by one.
configMapGenerator:
  - name: millrace
    literals:
      - MILLRACE_STORAGE=s3://your-bucket/lake
      - MILLRACE_LOG_FORMAT=json
      - MILLRACE_READ_TOKEN_FILE=/etc/millrace/tokens/read-token
      - MILLRACE_INTERNAL_TOKEN_FILE=/etc/millrace/tokens/internal-token
      - MILLRACE_TLS_CERT=/etc/millrace/tls/tls.crt
      - MILLRACE_TLS_KEY=/etc/millrace/tls/tls.key
      - MILLRACE_TLS_CA=/etc/millrace/tls/ca.crt
      - AWS_REGION=us-east-1
