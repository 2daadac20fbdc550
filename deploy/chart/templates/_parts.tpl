{{/* The pod's settings that all parts share. It takes the root and the part's values. */}}
{{- define "fleetprof.pod" -}}
{{- $root := index . 0 }}{{ $part := index . 1 -}}
# Service links would set FLEETPROF_* variables, which fleetprof reads as settings.
enableServiceLinks: false
imagePullSecrets: [{{ range $root.Values.image.pullSecrets }}{name: {{ quote . }}}, {{ end }}]
nodeSelector: {{ toJson $part.nodeSelector }}
tolerations: {{ toJson $part.tolerations }}
{{- end }}

{{- define "fleetprof.image" -}}
{{- $name := required "Set image.repository to where you pushed fleetprof's image." .Values.image.repository -}}
image: {{ printf "%s:%v" $name (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end }}

{{/* A container's rights. It takes the uid. */}}
{{- define "fleetprof.unprivileged" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: {{ . }}
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end }}

{{/* A variable from a Secret. It takes the variable's name and the Secret's. */}}
{{- define "fleetprof.secretVariable" -}}
- name: {{ index . 0 }}
  valueFrom: {secretKeyRef: {name: fleetprof-{{ index . 1 }}, key: value}}
{{- end }}

{{/* Variables from settings. JSON keeps a large number from becoming 1e+09. */}}
{{- define "fleetprof.settings" -}}
{{- $variables := dict "LOG_FORMAT" "json" }}
{{- range $name, $value := . }}{{ $_ := set $variables ($name | upper | replace "-" "_") $value }}{{ end }}
{{- range $name, $value := $variables }}
- name: FLEETPROF_{{ $name }}
  value: {{ ternary $value (toJson $value) (kindIs "string" $value) | replace "$" "$$" | toJson }}
{{- end }}
{{- end }}

{{/* How the API and the workers reach Redis and the agents. */}}
{{- define "fleetprof.serviceVariables" -}}
{{- with .Values.redis.existingSecret -}}
- name: FLEETPROF_REDIS_URL
  valueFrom: {secretKeyRef: {name: {{ quote . }}, key: url}}
{{- else -}}
{{ include "fleetprof.secretVariable" (list "REDIS_PASSWORD" "redis-password") }}
- name: FLEETPROF_REDIS_URL
  value: rediss://:$(REDIS_PASSWORD)@fleetprof-redis:6379?ssl_ca_certs=/run/ca/ca.crt
{{- end }}
- {name: FLEETPROF_AGENT_CA_FILE, value: /run/ca/ca.crt}
- {name: FLEETPROF_AGENT_TLS_NAME, value: fleetprof-agent}
{{- end }}

{{/* How a pod reaches the API. It takes the name of the token's Secret. */}}
{{- define "fleetprof.clientVariables" -}}
- {name: FLEETPROF_URL, value: "https://fleetprof-api:8470"}
- {name: FLEETPROF_CA_FILE, value: /run/ca/ca.crt}
# In case the cluster adds proxy variables to its pods. The name in lower case wins.
- {name: no_proxy, value: fleetprof-api}
{{ include "fleetprof.secretVariable" (list "FLEETPROF_TOKEN" .) }}
{{- end }}

{{- define "fleetprof.caVolume" -}}
- {name: ca, secret: {secretName: fleetprof-ca, items: [{key: ca.crt, path: ca.crt}]}}
{{- end }}

{{- define "fleetprof.serviceVolumes" -}}
{{ include "fleetprof.caVolume" . }}
{{- with .Values.redis.existingSecret }}
- {name: redis, secret: {secretName: {{ quote . }}}}
{{- else }}
- {name: redis, emptyDir: {}}
{{- end }}
{{- end }}

{{/* Tokens are variables, so a pod has to restart for a new one. */}}
{{- define "fleetprof.givenTokens" -}}
{{ list .Values.secrets.adminToken .Values.secrets.agentToken | toJson | sha256sum | trunc 8 | quote }}
{{- end }}
