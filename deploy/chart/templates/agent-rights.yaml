{{- if .Values.agent.podLabels }}
{{- $role := print "fleetprof-agent-" .Release.Namespace -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: fleetprof-agent
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $role }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [replicasets], verbs: [get]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $role }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $role }}}
subjects:
  - {kind: ServiceAccount, name: fleetprof-agent, namespace: {{ quote .Release.Namespace }}}
{{- end }}
