"""Package fleetprof.v1."""
