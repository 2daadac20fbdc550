{{- $redis := .Values.redis }}
{{- if not $redis.existingSecret -}}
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
      {{- include "fleetprof.pod" (list . $redis) | nindent 6 }}
      automountServiceAccountToken: false
      securityContext: {fsGroup: 999}
      containers:
        - name: redis
          image: {{ quote $redis.image }}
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
              maxmemory {{ $redis.maxmemory }}
              maxmemory-policy noeviction
              END
          env:
            {{- include "fleetprof.secretVariable" (list "REDISCLI_AUTH" "redis-password") | nindent 12 }}
          ports:
            - {name: redis, containerPort: 6379}
          readinessProbe:
            exec:
              # Redis loads a renewed certificate only when it is told to. The old one may be of another CA.
              command:
                - sh
                - -c
                - |
                  ask() { redis-cli --tls --insecure "$@"; }
                  cmp -s /run/tls/tls.crt /tmp/loaded || { cat /run/tls/tls.crt >/tmp/new &&
                    ask config set tls-cert-file /run/tls/tls.crt | grep -q OK && mv /tmp/new /tmp/loaded; }
                  ask ping | grep -q PONG
            periodSeconds: 5
            timeoutSeconds: 3
          resources: {{ toJson $redis.resources }}
          {{- include "fleetprof.unprivileged" 999 | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            - {name: ca, mountPath: /run/ca, readOnly: true}
            - {name: tls, mountPath: /run/tls, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- include "fleetprof.caVolume" . | nindent 8 }}
        - {name: tls, secret: {secretName: fleetprof-redis-tls}}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: {{ $redis.storage }}}
        {{- with $redis.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
{{- end }}
