"""Keeping rules, watching their conditions, and firing them."""
