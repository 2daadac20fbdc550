"""Sends a message about each finished capture to its destinations."""
