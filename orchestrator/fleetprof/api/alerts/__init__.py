"""Receives alerts by webhook, and starts the captures of `alert` rules."""
