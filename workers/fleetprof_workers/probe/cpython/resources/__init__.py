"""Finds what threads and tasks wait for, such as a pool or a future, and who holds it.

`finder.find_resources` is the entry point. A wait is known by a library's file and function, and all else
is read from that library's objects. Where those aren't as expected, the fact is left out.
"""
