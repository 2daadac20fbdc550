"""Managing recorders, and passing them to agents."""
