{{- /* Each credential is a separate Secret, because a node can read all of any Secret that its pods use. */}}
{{- define "fleetprof.secret" }}
---
apiVersion: v1
kind: Secret
metadata:
  name: fleetprof-{{ index . 0 }}
  # They outlive an uninstall, as Redis's volume does.
  annotations: {helm.sh/resource-policy: keep}
data: {{ toJson (index . 1) }}
{{- end }}

{{- if .Values.secrets.create }}
{{- $given := .Values.secrets }}
{{- $namespace := .Release.Namespace }}

{{- $words := dict "admin-token" $given.adminToken "agent-token" $given.agentToken "read-token" "" "redis-password" "" }}
{{- range $name, $word := $words }}
{{- $kept := dig "data" "value" "" (lookup "v1" "Secret" $namespace (print "fleetprof-" $name)) }}
{{- $value := $word | trim | b64enc | default $kept | default (randAlphaNum 48 | b64enc) }}
{{- include "fleetprof.secret" (list $name (dict "value" $value)) }}
{{- end }}

{{- if ne (empty $given.caCert) (empty $given.caKey) }}
{{- fail "Give secrets.caCert and secrets.caKey together." }}
{{- end }}
{{- $kept := dig "data" (dict) (lookup "v1" "Secret" $namespace "fleetprof-ca-key") }}
{{- $cert := $given.caCert | b64enc | default (get $kept "ca.crt") }}
{{- $ca := "" }}
{{- if $cert }}
{{- $ca = buildCustomCert $cert ($given.caKey | b64enc | default (get $kept "ca.key")) }}
{{- else }}
{{- $ca = genCA "fleetprof-ca" 3650 }}
{{- end }}
{{- include "fleetprof.secret" (list "ca-key" (dict "ca.crt" (b64enc $ca.Cert) "ca.key" (b64enc $ca.Key))) }}
{{- include "fleetprof.secret" (list "ca" (dict "ca.crt" (b64enc $ca.Cert))) }}

{{- $service := print "fleetprof-api." $namespace }}
{{- $api := concat (list $service (print $service ".svc") "localhost" "127.0.0.1") .Values.api.names }}
{{- range $part, $more := dict "api" $api "redis" (list) "agent" (list) }}
{{- $name := print "fleetprof-" $part }}
{{- $data := dig "data" (dict) (lookup "v1" "Secret" $namespace (print $name "-tls")) }}
{{- /* A certificate is kept until its CA or its names change. */}}
{{- $inputs := list $ca.Cert $more | toJson | sha256sum | b64enc }}
{{- if ne (get $data "inputs") $inputs }}
{{- $addresses := list }}{{ $hosts := list $name }}
{{- range $more }}
{{- if regexMatch "^[0-9.]+$|:.*:" . }}{{ $addresses = append $addresses . }}{{ else }}{{ $hosts = append $hosts . }}{{ end }}
{{- end }}
{{- $new := genSignedCert $name $addresses $hosts 3650 $ca }}
{{- $data = dict "tls.crt" (b64enc $new.Cert) "tls.key" (b64enc $new.Key) "inputs" $inputs }}
{{- end }}
{{- include "fleetprof.secret" (list (print $part "-tls") $data) }}
{{- end }}
{{- end }}
