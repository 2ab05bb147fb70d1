# Sidecars for a nats-server that you run. docs/guides/install.md has the commands.
# That server needs a persistent volume, and "sync_interval: always" in its jetstream block.
apiVersion: v1
kind: Service
metadata:
  name: delayer
  labels:
    app.kubernetes.io/name: delayer
spec:
  clusterIP: None
  selector:
    app.kubernetes.io/name: delayer
  ports:
    - name: http
      port: 7420
      targetPort: http
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: delayer
  labels:
    app.kubernetes.io/name: delayer
spec:
  serviceName: delayer
  # Use no more pods than --partitions (16). An extra pod stands by and never becomes ready.
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: delayer
  template:
    metadata:
      labels:
        app.kubernetes.io/name: delayer
      # The alerts tell deployments apart by their Prometheus job, so give each deployment its own.
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "7420"
    spec:
      automountServiceAccountToken: false
      # Service links would set variables that start with DELAYER_ and NATS_, which delayer reads as flags.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: delayer
      containers:
        - name: delayer
          # Build the Dockerfile, push it to your registry, and name it here.
          image: registry.example/delayer:dev
          args: ["serve", "--instance-index", "hostname", "--log-format", "json"]
          env:
            - name: NATS_URL
              value: nats://nats:4222
            - name: DELAYER_HTTP_TOKEN
              valueFrom:
                secretKeyRef:
                  name: delayer
                  key: http-token
          ports:
            - name: http
              containerPort: 7420
          livenessProbe:
            httpGet:
              path: /healthz
              port: http
            timeoutSeconds: 5
          readinessProbe:
            httpGet:
              path: /readyz
              port: http
            periodSeconds: 2
          # A pod also needs memory for the partitions that it may take over: see docs/operations/checkpoints.md.
          resources:
            requests:
              cpu: 250m
              memory: 512Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: delayer
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: delayer
