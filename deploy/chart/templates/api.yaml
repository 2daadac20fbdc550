apiVersion: v1
kind: Service
metadata:
  name: fleetprof-api
  labels: {app: fleetprof-api}
spec:
  selector: {app: fleetprof-api}
  ports:
    - {name: https, port: 8470, appProtocol: https}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: fleetprof-api
spec:
  replicas: {{ .Values.api.replicas }}
  selector:
    matchLabels: {app: fleetprof-api}
  template:
    metadata:
      labels: {app: fleetprof-api}
      annotations: {checksum/tokens: {{ include "fleetprof.givenTokens" . }}}
    spec:
      {{- include "fleetprof.pod" (list . .Values.api) | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: api
          {{- include "fleetprof.image" . | nindent 10 }}
          command: [fleetprof-api]
          env:
            {{- include "fleetprof.serviceVariables" . | nindent 12 }}
            - {name: FLEETPROF_HOST, value: 0.0.0.0}
            - {name: FLEETPROF_TLS_CERT, value: /run/tls/tls.crt}
            - {name: FLEETPROF_TLS_KEY, value: /run/tls/tls.key}
            {{- range list "admin" "agent" "read" }}
            {{- $names := list (printf "FLEETPROF_%s_TOKEN" (upper .)) (print . "-token") }}
            {{- include "fleetprof.secretVariable" $names | nindent 12 }}
            {{- end }}
            # For `kubectl exec deploy/fleetprof-api -- fleetprof`.
            - {name: FLEETPROF_URL, value: "https://localhost:8470"}
            - {name: FLEETPROF_CA_FILE, value: /run/ca/ca.crt}
            - {name: FLEETPROF_TOKEN, value: $(FLEETPROF_ADMIN_TOKEN)}
            {{- $url := .Values.ingress.host | empty | ternary (dict) (dict "public_url" (print "https://" .Values.ingress.host)) }}
            {{- include "fleetprof.settings" (merge (dict) .Values.api.settings $url) | indent 12 }}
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
          # The Service goes on sending connections for a moment after a pod is deleted.
          lifecycle:
            preStop: {exec: {command: [sleep, "5"]}}
          resources: {{ toJson .Values.api.resources }}
          {{- include "fleetprof.unprivileged" 10001 | nindent 10 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: tls, mountPath: /run/tls, readOnly: true}
            - {name: ca, mountPath: /run/ca, readOnly: true}
            - {name: redis, mountPath: /run/redis, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {}}
        - {name: tls, secret: {secretName: fleetprof-api-tls}}
        {{- include "fleetprof.serviceVolumes" . | nindent 8 }}
