"""Captures without a service: the command line drives probes itself, and keeps the results in files."""
