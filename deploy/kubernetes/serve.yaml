apiVersion: apps/v1
kind: Deployment
metadata:
  name: ucb-ofrep
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: ucb-ofrep }
  strategy:
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  template:
    metadata:
      labels: { app.kubernetes.io/name: ucb-ofrep }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8016"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: serve
          image: ucb-stream
          args: [ucb, serve, --config, /etc/ucb/ucb.toml, --http, "0.0.0.0:8016"]
          envFrom:
            - secretRef: { name: ucb-stream, optional: true }
          ports:
            - { name: http, containerPort: 8016 }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
          lifecycle:
            # Requests still come for a moment after a pod is told to stop.
            preStop:
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: 500m, memory: 128Mi }
            limits: { memory: 1Gi }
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
  name: ucb-ofrep
spec:
  selector: { app.kubernetes.io/name: ucb-ofrep }
  ports:
    - { name: http, port: 8016, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: ucb-ofrep
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: ucb-ofrep }
