"""The HTTP API. It keeps no state of its own, so any number of instances can run."""
