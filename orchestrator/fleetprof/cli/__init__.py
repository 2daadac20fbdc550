"""The `fleetprof` command."""
