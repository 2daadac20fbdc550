"""Alerts in: from the webhook to the captures of `alert` rules."""
