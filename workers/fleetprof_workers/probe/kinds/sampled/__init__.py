"""Kinds `cpu`, `wall` and `gil`."""
