"""The commands that operate the service itself."""
