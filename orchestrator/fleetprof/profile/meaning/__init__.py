"""What a stack means: at work, waiting for work, or blocked, and where. Stacks are outermost first."""
