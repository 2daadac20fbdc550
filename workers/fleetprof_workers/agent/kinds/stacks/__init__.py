"""Kind `stacks`."""
