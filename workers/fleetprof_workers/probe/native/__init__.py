"""Native stacks: `copies` takes one, `unwind` follows it, and `merge` puts it among the Python frames.

The libraries' files are parsed only by the program in `tables`, which has no rights.
"""
