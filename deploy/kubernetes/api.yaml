apiVersion: v1
kind: Service
metadata:
  name: fleetprof-api
spec:
  selector: {app: fleetprof-api}
  ports:
    - {name: https, port: 8470}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fleetprof-api
spec:
  replicas: 2
  selector:
    matchLabels: {app: fleetprof-api}
  template:
    metadata:
      labels: {app: fleetprof-api}
    spec:
      automountServiceAccountToken: false
      # Service links would set FLEETPROF_* variables, which fleetprof reads as settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: api
          image: fleetprof
          command: [fleetprof-api]
          env:
            - name: REDIS_PASSWORD
              valueFrom: {secretKeyRef: {name: fleetprof-redis-password, key: value}}
            - name: FLEETPROF_REDIS_URL
              value: rediss://:$(REDIS_PASSWORD)@fleetprof-redis:6379?ssl_ca_certs=/run/ca/ca.crt
            - {name: FLEETPROF_AGENT_CA_FILE, value: /run/ca/ca.crt}
            - {name: FLEETPROF_AGENT_TLS_NAME, value: fleetprof-agent}
            - {name: FLEETPROF_LOG_FORMAT, value: json}
            - {name: FLEETPROF_HOST, value: 0.0.0.0}
            - {name: FLEETPROF_TLS_CERT, value: /run/tls/tls.crt}
            - {name: FLEETPROF_TLS_KEY, value: /run/tls/tls.key}
            - name: FLEETPROF_ADMIN_TOKEN
              valueFrom: {secretKeyRef: {name: fleetprof-admin-token, key: value}}
            - name: FLEETPROF_AGENT_TOKEN
              valueFrom: {secretKeyRef: {name: fleetprof-agent-token, key: value}}
          ports:
            - {name: https, containerPort: 8470}
          startupProbe:
            httpGet: {scheme: HTTPS, port: 8470, path: /readyz}
            periodSeconds: 2
            timeoutSeconds: 3
            failureThreshold: 150
          # Not /readyz. While Redis is down, clients should still reach the API and get its 503 with Retry-After.
          readinessProbe:
            httpGet: {scheme: HTTPS, port: 8470, path: /healthz}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {scheme: HTTPS, port: 8470, path: /healthz}
            timeoutSeconds: 10
            failureThreshold: 6
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: ca, mountPath: /run/ca, readOnly: true}
            - {name: tls, mountPath: /run/tls, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: ca, configMap: {name: fleetprof-ca}}
        - {name: tls, secret: {secretName: fleetprof-api-tls}}
