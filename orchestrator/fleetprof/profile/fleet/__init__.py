"""Many processes at once: merges, groups of equal stacks, and outliers."""
