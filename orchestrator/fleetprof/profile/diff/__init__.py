"""Comparing two profiles: what changed, whether that is more than noise, and the verdict."""
