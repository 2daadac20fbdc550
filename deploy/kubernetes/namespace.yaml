apiVersion: v1
kind: Namespace
metadata:
  name: fleetprof
  labels:
    # The agent needs the host's PID namespace. Anyone who can create pods here can take over the nodes.
    pod-security.kubernetes.io/enforce: privileged
