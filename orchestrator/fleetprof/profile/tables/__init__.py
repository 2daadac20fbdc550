"""The tables of a summary, which findings read too."""
