"""Finding nodes, and listing their processes."""
