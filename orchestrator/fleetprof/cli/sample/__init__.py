"""The sample service of `fleetprof demo`."""
