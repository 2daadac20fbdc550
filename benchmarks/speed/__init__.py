"""The speed of the whole service. Each figure stands beside a baseline from the same run."""
