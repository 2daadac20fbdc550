# A patch that lets the agents take memory profiles, which inject code into their targets.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: fleetprof-agent
spec:
  template:
    spec:
      containers:
        - name: agent
          env:
            - {name: FLEETPROF_ALLOW_MEMORY, value: "true"}
          securityContext:
            capabilities:
              # gdb writes to the target's memory. A capture is read as the target's user.
              add: [SYS_PTRACE, DAC_READ_SEARCH, SYS_NICE, PERFMON, SYS_ADMIN, SYS_CHROOT, DAC_OVERRIDE, SETUID, SETGID, KILL]
