"""The tables of benchmarks/harm.py. Each prints itself, and yields the limits that the agent missed."""
