apiVersion: v1
kind: Service
metadata:
  name: fleetprof-redis
spec:
  selector: {app: fleetprof-redis}
  ports:
    - {name: redis, port: 6379}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: fleetprof-redis
spec:
  serviceName: fleetprof-redis
  replicas: 1
  selector:
    matchLabels: {app: fleetprof-redis}
  template:
    metadata:
      labels: {app: fleetprof-redis}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:7.2-alpine
          workingDir: /data
          # The password goes on standard input, because anyone on the node can read a command line.
          command:
            - sh
            - -c
            - |
              exec redis-server - <<END
              requirepass $REDISCLI_AUTH
              port 0
              tls-port 6379
              tls-cert-file /run/tls/tls.crt
              tls-key-file /run/tls/tls.key
              tls-auth-clients no
              appendonly yes
              save ""
              maxmemory 2gb
              maxmemory-policy noeviction
              END
          env:
            - name: REDISCLI_AUTH
              valueFrom: {secretKeyRef: {name: fleetprof-redis-password, key: value}}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            exec:
              command: [sh, -c, "redis-cli --tls --cacert /run/ca/ca.crt ping | grep -q PONG"]
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            requests: {cpu: 250m, memory: 2Gi}
            # Rewriting the append-only file can double the memory that Redis uses.
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            - {name: ca, mountPath: /run/ca, readOnly: true}
            - {name: tls, mountPath: /run/tls, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: ca, configMap: {name: fleetprof-ca}}
        - {name: tls, secret: {secretName: fleetprof-redis-tls}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
