"""Gathering the health of the service, judging it, and writing it for Prometheus."""
