{{- if .Values.serviceMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: fleetprof
  labels: {{ toJson .Values.serviceMonitor.labels }}
spec:
  selector:
    matchLabels: {app: fleetprof-api}
  endpoints:
    - port: https
      scheme: https
      authorization:
        credentials: {name: fleetprof-read-token, key: value}
      tlsConfig:
        serverName: fleetprof-api
        ca: {secret: {name: fleetprof-ca, key: ca.crt}}
{{- end }}
