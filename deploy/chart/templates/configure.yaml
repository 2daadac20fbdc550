{{- $wanted := pick .Values "destinations" "recorders" "rules" }}
{{- if and .Values.recorders (not .Values.agent.recording) }}
{{- fail "recorders need agent.recording=true." }}
{{- end }}
{{- $earlier := dig "data" "wanted.json" "{}" (lookup "v1" "ConfigMap" .Release.Namespace "fleetprof-configuration") }}
{{- if or .Values.destinations .Values.recorders .Values.rules (ne $earlier "{}") -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: fleetprof-configuration
data:
  wanted.json: {{ toJson $wanted | toJson }}
  earlier.json: {{ toJson $earlier }}
  configure.py: {{ .Files.Get "configure.py" | toJson }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: fleetprof-configure
  annotations:
    helm.sh/hook: post-install,post-upgrade,post-rollback
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 0
  template:
    spec:
      {{- include "fleetprof.pod" (list . .Values.api) | nindent 6 }}
      automountServiceAccountToken: false
      restartPolicy: Never
      containers:
        - name: configure
          {{- include "fleetprof.image" . | nindent 10 }}
          command: [python, /run/configuration/configure.py]
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            {{- include "fleetprof.clientVariables" "admin-token" | nindent 12 }}
          {{- include "fleetprof.unprivileged" 10001 | nindent 10 }}
          volumeMounts:
            - {name: ca, mountPath: /run/ca, readOnly: true}
            - {name: configuration, mountPath: /run/configuration, readOnly: true}
            {{- range $number, $each := .Values.destinations }}
            - {name: destination-{{ $number }}, mountPath: /run/destinations/{{ $number }}, readOnly: true}
            {{- end }}
      volumes:
        {{- include "fleetprof.caVolume" . | nindent 8 }}
        - {name: configuration, configMap: {name: fleetprof-configuration}}
        {{- range $number, $each := .Values.destinations }}
        - {name: destination-{{ $number }}, secret: {secretName: {{ quote $each.existingSecret }}}}
        {{- end }}
{{- end }}
