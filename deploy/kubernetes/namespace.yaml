apiVersion: v1
kind: Namespace
metadata:
  name: fleetprof
  labels:
    # The agent needs the host's PID namespace. Whoever may make pods here has the nodes.
    pod-security.kubernetes.io/enforce: privileged
