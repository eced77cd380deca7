# Keep the job that fits your cluster. The alerts and the dashboard take each job whose name starts with "millrace"
# for one cluster, so its supervisors and workers belong in the same job.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yaml

scrape_configs:
  - job_name: millrace
    scheme: https
    authorization:
      credentials_file: millrace/read-token
    tls_config:
      ca_file: millrace/ca.crt
    static_configs:
      - targets:
          - one.example.com:8081
          - two.example.com:8081
          - three.example.com:8091
          - four.example.com:8091

  - job_name: millrace-kubernetes
    scheme: https
    authorization:
      credentials_file: millrace/read-token
    tls_config:
      ca_file: millrace/ca.crt
    # The headless Services list each pod by a name that its certificate has, which a pod's address would not be.
    dns_sd_configs:
      - names:
          - _https._tcp.millrace-supervisor.millrace.svc.cluster.local
          - _https._tcp.millrace-worker.millrace.svc.cluster.local
    relabel_configs:
      - source_labels: [__address__]
        regex: ([^.]+)\..*
        target_label: instance
