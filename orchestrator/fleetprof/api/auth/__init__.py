"""Tokens, browser sessions, and what each may do."""
