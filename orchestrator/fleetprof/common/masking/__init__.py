"""Masks secrets in text from a target or a selector. When in doubt it hides. It runs in linear time."""
