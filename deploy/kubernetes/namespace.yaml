apiVersion: v1
kind: Namespace
metadata:
  name: millrace
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
# It needs no rights in Kubernetes. Bind your cloud's identity for the bucket to it.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: millrace
automountServiceAccountToken: false
