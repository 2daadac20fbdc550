{{- $agent := .Values.agent }}
{{- $capabilities := list "SYS_PTRACE" "DAC_READ_SEARCH" "SYS_NICE" }}
{{- if $agent.perfEvents }}{{ $capabilities = append $capabilities "PERFMON" }}{{ end }}
{{- if $agent.memory }}
{{- /* gdb writes to the target's memory, and a capture is read as the target's user. */}}
{{- $capabilities = concat $capabilities (list "SYS_ADMIN" "SYS_CHROOT" "DAC_OVERRIDE" "SETUID" "SETGID" "KILL") }}
{{- end }}
{{- /* The default policies of AppArmor and SELinux forbid reading processes outside the container. */}}
{{- $hasAppArmorField := semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: fleetprof-agent
spec:
  selector:
    matchLabels: {app: fleetprof-agent}
  updateStrategy:
    # No surge, because two agents can't register with the same node id.
    rollingUpdate: {maxUnavailable: 10%, maxSurge: 0}
  template:
    metadata:
      labels: {app: fleetprof-agent}
      annotations:
        checksum/tokens: {{ include "fleetprof.givenTokens" . }}
        {{- if not $hasAppArmorField }}
        container.apparmor.security.beta.kubernetes.io/agent: unconfined
        {{- end }}
    spec:
      {{- include "fleetprof.pod" (list . $agent) | nindent 6 }}
      {{- if $agent.podLabels }}
      serviceAccountName: fleetprof-agent
      {{- end }}
      automountServiceAccountToken: {{ $agent.podLabels }}
      priorityClassName: {{ quote $agent.priorityClassName }}
      hostPID: true
      # After this period the kubelet kills every process in the pod, and killing gdb can kill its target.
      terminationGracePeriodSeconds: 180
      containers:
        - name: agent
          {{- include "fleetprof.image" . | nindent 10 }}
          command: [outlast, fleetprof-agent]
          env:
            {{- include "fleetprof.clientVariables" "agent-token" | nindent 12 }}
            - name: FLEETPROF_NODE_ID
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: FLEETPROF_ADVERTISE
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - name: FLEETPROF_HOST_ADDRESS
              valueFrom: {fieldRef: {fieldPath: status.hostIP}}
            - {name: FLEETPROF_HOST, value: 0.0.0.0}
            - {name: FLEETPROF_PORT, value: "8471"}
            - {name: FLEETPROF_TLS_CERT, value: /run/tls/tls.crt}
            - {name: FLEETPROF_TLS_KEY, value: /run/tls/tls.key}
            - {name: FLEETPROF_STATE_DIR, value: /var/lib/fleetprof-agent}
            - {name: FLEETPROF_ALLOW_RECORDING, value: {{ quote $agent.recording }}}
            - {name: FLEETPROF_ALLOW_MEMORY, value: {{ quote $agent.memory }}}
            - {name: FLEETPROF_KUBERNETES, value: {{ quote $agent.podLabels }}}
            {{- include "fleetprof.settings" $agent.settings | indent 12 }}
          ports:
            - {name: grpc, containerPort: 8471}
          readinessProbe:
            tcpSocket: {port: 8471}
          resources: {{ toJson $agent.resources }}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            {{- if not $agent.memory }}
            # Kubernetes refuses this together with SYS_ADMIN.
            allowPrivilegeEscalation: false
            {{- end }}
            capabilities: {drop: [ALL], add: {{ toJson $capabilities }}}
            seccompProfile: {type: RuntimeDefault}
            seLinuxOptions: {type: spc_t}
            {{- if $hasAppArmorField }}
            appArmorProfile: {type: Unconfined}
            {{- end }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            - {name: state, mountPath: /var/lib/fleetprof-agent}
            - {name: ca, mountPath: /run/ca, readOnly: true}
            - {name: tls, mountPath: /run/tls, readOnly: true}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            # The names of these links say which pod each container is in. The logs themselves aren't mounted.
            - {name: containers, mountPath: /var/log/containers, readOnly: true}
      volumes:
        - {name: tmp, emptyDir: {}}
        # Recordings are kept here across an upgrade, which replaces the pod and its emptyDir.
        - {name: state, hostPath: {path: /var/lib/fleetprof-agent, type: DirectoryOrCreate}}
        {{- include "fleetprof.caVolume" . | nindent 8 }}
        - {name: tls, secret: {secretName: fleetprof-agent-tls}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup}}
        - {name: containers, hostPath: {path: /var/log/containers}}
