"""The profile model and pure functions of it. Nothing here does I/O."""
