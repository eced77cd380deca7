# For clients. A standby redirects them to the active supervisor's own name.
apiVersion: v1
kind: Service
metadata:
  name: millrace
spec:
  selector:
    app.kubernetes.io/name: millrace
    app.kubernetes.io/component: supervisor
  ports:
    - {name: https, port: 8081, targetPort: https}
---
# Gives each pod the name that it advertises. A pod is called as soon as it has reported, ready or not.
apiVersion: v1
kind: Service
metadata:
  name: millrace-supervisor
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: millrace
    app.kubernetes.io/component: supervisor
  ports:
    - {name: https, port: 8081, targetPort: https}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: millrace-supervisor
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: millrace
      app.kubernetes.io/component: supervisor
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: millrace-supervisor
spec:
  serviceName: millrace-supervisor
  replicas: 2
  podManagementPolicy: Parallel
  # In a rolling update, time for one pod to settle in before the next stops.
  minReadySeconds: 15
  selector:
    matchLabels:
      app.kubernetes.io/name: millrace
      app.kubernetes.io/component: supervisor
  template:
    metadata:
      labels:
        app.kubernetes.io/name: millrace
        app.kubernetes.io/component: supervisor
    spec:
      serviceAccountName: millrace
      enableServiceLinks: false
      terminationGracePeriodSeconds: 15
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
              app.kubernetes.io/component: supervisor
      containers:
        - name: supervisor
          image: millrace
          args: [supervisor]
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
              value: 0.0.0.0:8081
            - name: MILLRACE_ADVERTISE
              value: https://$(POD).millrace-supervisor.$(NAMESPACE).svc:8081
            # For commands that are run in the pod.
            - name: MILLRACE_SERVER
              value: $(MILLRACE_ADVERTISE)
            - name: MILLRACE_TOKEN_FILE
              value: /etc/millrace/tokens/token
            - name: MILLRACE_METADATA
              valueFrom:
                secretKeyRef: {name: millrace-metadata, key: url}
          ports:
            - {name: https, containerPort: 8081}
          # Not /status/active: a standby that is never ready would block rolling updates and evictions.
          readinessProbe:
            httpGet: {path: /status/health, port: https, scheme: HTTPS}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /status/health, port: https, scheme: HTTPS}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tokens, mountPath: /etc/millrace/tokens, readOnly: true}
            - {name: tls, mountPath: /etc/millrace/tls, readOnly: true}
      volumes:
        - name: tokens
          secret:
            secretName: millrace-tokens
            defaultMode: 0440
        - name: tls
          secret:
            secretName: millrace-supervisor-tls
            defaultMode: 0440
