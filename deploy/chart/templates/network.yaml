{{- if .Values.networkPolicy -}}
# Only the API and the workers may call Redis and the agents.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: fleetprof-inside
spec:
  podSelector:
    matchExpressions:
      - {key: app, operator: In, values: [fleetprof-redis, fleetprof-agent]}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchExpressions:
              - {key: app, operator: In, values: [fleetprof-api, fleetprof-worker]}
      ports:
        - port: 6379
        - port: 8471
{{- end }}
