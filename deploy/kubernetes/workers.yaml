# Gives each pod the name that it advertises. A pod is called as soon as it has reported, ready or not.
apiVersion: v1
kind: Service
metadata:
  name: millrace-worker
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: millrace
    app.kubernetes.io/component: worker
  ports:
    - {name: https, port: 8091, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: millrace-worker
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: millrace
      app.kubernetes.io/component: worker
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: millrace-worker
spec:
  serviceName: millrace-worker
  replicas: 3
  podManagementPolicy: Parallel
  # In a rolling update, time for one pod to settle in before the next stops.
  minReadySeconds: 15
  selector:
    matchLabels:
      app.kubernetes.io/name: millrace
      app.kubernetes.io/component: worker
  template:
    metadata:
      labels:
        app.kubernetes.io/name: millrace
        app.kubernetes.io/component: worker
    spec:
      serviceAccountName: millrace
      enableServiceLinks: false
      # On SIGTERM a worker takes up to 25 s to persist what it has read.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: millrace
              app.kubernetes.io/component: worker
      containers:
        - name: worker
          image: millrace
          args: [worker]
          envFrom:
            - configMapRef: {name: millrace}
            - secretRef: {name: millrace-environment, optional: true}
          env:
            - name: POD
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            - name: NAMESPACE
              valueFrom:
                fieldRef: {fieldPath: metadata.namespace}
            - name: MILLRACE_LISTEN
              value: 0.0.0.0:8091
            - name: MILLRACE_ADVERTISE
              value: https://$(POD).millrace-worker.$(NAMESPACE).svc:8091
            - name: DOMAIN
              value: millrace-supervisor.$(NAMESPACE).svc
            - name: MILLRACE_SUPERVISOR
              value: https://millrace-supervisor-0.$(DOMAIN):8081,https://millrace-supervisor-1.$(DOMAIN):8081
            - name: MILLRACE_DATA_DIR
              value: /var/lib/millrace
            - name: MILLRACE_CAPACITY
              value: "8"
            - name: MILLRACE_MEMORY_LIMIT
              value: 1GiB
            - name: MILLRACE_DISK_LIMIT
              value: 10GiB
          ports:
            - {name: https, containerPort: 8091}
          # It stays healthy through an outage of Kafka, the bucket or the supervisors, which no restart would cure.
          readinessProbe:
            httpGet: {path: /status/health, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /status/health, port: https, scheme: HTTPS}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # Resident memory reaches up to 1.5 times MILLRACE_MEMORY_LIMIT.
          resources:
            requests: {cpu: "1", memory: 1536Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/millrace}
            - {name: tokens, mountPath: /etc/millrace/tokens, readOnly: true}
            - {name: tls, mountPath: /etc/millrace/tls, readOnly: true}
      volumes:
        - name: tokens
          secret:
            secretName: millrace-tokens
            defaultMode: 0440
            # Without the operators' token.
            items:
              - {key: read-token, path: read-token}
              - {key: internal-token, path: internal-token}
        - name: tls
          secret:
            secretName: millrace-worker-tls
            defaultMode: 0440
  persistentVolumeClaimRetentionPolicy:
    whenScaled: Delete
    whenDeleted: Delete
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 12Gi}
