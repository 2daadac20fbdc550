apiVersion: v2
name: fleetprof
description: On-demand profiling for fleets of Python processes
type: application
# Both are the package's version.
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
