apiVersion: apps/v1
kind: Deployment
metadata:
  name: ucb-stream
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: ucb-stream }
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  template:
    metadata:
      labels: { app.kubernetes.io/name: ucb-stream }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      # Kubernetes would add variables named UCB_STREAM_…, among the worker's own.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: ucb-stream }
      containers:
        - name: worker
          image: ucb-stream
          args: [ucb, run, --config, /etc/ucb/ucb.toml]
          envFrom:
            - secretRef: { name: ucb-stream, optional: true }
          ports:
            - { name: http, containerPort: 9464 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            # When the others are down, one worker holds all of max_pending.
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 4Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: settings, mountPath: /etc/ucb, readOnly: true }
      volumes:
        - name: settings
          configMap: { name: ucb-stream }
---
apiVersion: v1
kind: Service
metadata:
  name: ucb-stream
  labels: { app.kubernetes.io/name: ucb-stream }
spec:
  selector: { app.kubernetes.io/name: ucb-stream }
  # Each worker keeps its own chart of weights, so a browser should stay with one.
  sessionAffinity: ClientIP
  ports:
    - { name: http, port: 9464, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ucb-stream
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: ucb-stream }
