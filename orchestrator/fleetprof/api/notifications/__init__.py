"""Answers out: from a finished capture to a message at a destination."""
