apiVersion: apps/v1
kind: Deployment
metadata:
  name: fleetprof-worker
spec:
  replicas: 2
  selector:
    matchLabels: {app: fleetprof-worker}
  template:
    metadata:
      labels: {app: fleetprof-worker}
    spec:
      automountServiceAccountToken: false
      # Service links would set FLEETPROF_* variables, which fleetprof reads as settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: worker
          image: fleetprof
          command: [fleetprof-worker]
          env:
            - name: REDIS_PASSWORD
              valueFrom: {secretKeyRef: {name: fleetprof-redis-password, key: value}}
            - name: FLEETPROF_REDIS_URL
              value: rediss://:$(REDIS_PASSWORD)@fleetprof-redis:6379?ssl_ca_certs=/run/ca/ca.crt
            - {name: FLEETPROF_AGENT_CA_FILE, value: /run/ca/ca.crt}
            - {name: FLEETPROF_AGENT_TLS_NAME, value: fleetprof-agent}
            - {name: FLEETPROF_LOG_FORMAT, value: json}
          # No liveness probe. A worker that waits for Redis holds unstored results, so it must not be restarted.
          readinessProbe:
            exec:
              command: [python, -m, fleetprof_workers.dispatcher.probe]
            periodSeconds: 30
            timeoutSeconds: 15
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: ca, mountPath: /run/ca, readOnly: true}
      volumes:
        - {name: ca, configMap: {name: fleetprof-ca}}
