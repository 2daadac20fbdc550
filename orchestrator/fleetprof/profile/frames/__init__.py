"""What one frame or stack means: application or library code, idle, waiting, or the same code elsewhere."""
