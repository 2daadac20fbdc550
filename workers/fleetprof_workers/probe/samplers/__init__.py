"""What reads stacks from a process. `base` is the interface."""
