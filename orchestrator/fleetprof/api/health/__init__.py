"""The health of the service: readings, problems and Prometheus metrics."""
