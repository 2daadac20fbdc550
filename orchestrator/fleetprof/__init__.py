"""On-demand profiling for fleets of Python processes."""
