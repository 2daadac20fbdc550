"""Opening, merging and rendering stored results."""
