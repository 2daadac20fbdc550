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
    spec:
      automountServiceAccountToken: false
      # Service links would set FLEETPROF_* variables, which fleetprof reads as settings.
      enableServiceLinks: false
      hostPID: true
      nodeSelector: {kubernetes.io/os: linux}
      # GPU nodes are usually tainted.
      tolerations:
        - operator: Exists
      # After this period the kubelet kills every process in the pod, and killing gdb can kill its target.
      terminationGracePeriodSeconds: 180
      containers:
        - name: agent
          image: fleetprof
          # The agent joins the node's cgroup namespace, so that it can read other pods' memory limits.
          command: [nsenter, --target, "1", --cgroup, outlast, fleetprof-agent]
          env:
            - {name: FLEETPROF_URL, value: "https://fleetprof-api:8470"}
            # In case the cluster adds proxy variables to its pods. The name in lower case wins.
            - {name: no_proxy, value: fleetprof-api}
            - {name: FLEETPROF_CA_FILE, value: /run/ca/ca.crt}
            - name: FLEETPROF_TOKEN
              valueFrom: {secretKeyRef: {name: fleetprof-agent-token, key: value}}
            - name: FLEETPROF_NODE_ID
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            - name: FLEETPROF_ADVERTISE
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            - {name: FLEETPROF_HOST, value: 0.0.0.0}
            - {name: FLEETPROF_PORT, value: "8471"}
            - {name: FLEETPROF_TLS_CERT, value: /run/tls/tls.crt}
            - {name: FLEETPROF_TLS_KEY, value: /run/tls/tls.key}
            - {name: FLEETPROF_LOG_FORMAT, value: json}
            - {name: FLEETPROF_STATE_DIR, value: /var/lib/fleetprof-agent}
          ports:
            - {name: grpc, containerPort: 8471}
          readinessProbe:
            tcpSocket: {port: 8471}
          # Set no limits. Exceeding a memory limit kills the whole container, and a CPU limit throttles
          # the profiler, even while sampling pausing has a target paused. The agent limits itself with --cpu-budget.
          resources:
            requests: {cpu: 50m, memory: 128Mi}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # SYS_ADMIN is for nsenter.
              add: [SYS_PTRACE, DAC_READ_SEARCH, SYS_NICE, PERFMON, SYS_ADMIN]
            seccompProfile: {type: RuntimeDefault}
            # The default policies forbid reading processes outside the container.
            appArmorProfile: {type: Unconfined}
            seLinuxOptions: {type: spc_t}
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
        - {name: ca, configMap: {name: fleetprof-ca}}
        - {name: tls, secret: {secretName: fleetprof-agent-tls}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup}}
        - {name: containers, hostPath: {path: /var/log/containers}}
