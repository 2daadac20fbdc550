"""The HTTP API. It keeps no state of its own, so any number can run."""
