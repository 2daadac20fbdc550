"""The program that takes one census. It takes a request as JSON in its argument, and prints its reply."""

import numpy

# Where the probe borrows it, it may be older, and then promotes integers by other rules.
if numpy.__version__.startswith("1."):
    raise ImportError("No module named 'numpy' of version 2 or later")
