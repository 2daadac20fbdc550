"""Accepting captures, resolving a batch to its members, and long polls."""
