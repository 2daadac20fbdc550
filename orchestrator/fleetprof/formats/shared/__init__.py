"""Wording, escaping and layout that several formats use."""
