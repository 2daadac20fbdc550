"""Frames as text, and how the same frame is recognised in different profiles."""
