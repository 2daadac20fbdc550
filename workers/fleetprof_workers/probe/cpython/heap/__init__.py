"""Counts a heap's objects, and finds what holds each. Like the rest of `cpython`, it only decodes bytes.

It works on thousands of objects at a time, with NumPy, so the stack readers never import it. `census.py` runs
these steps:

1. `roots.py` finds the modules, and the frames of threads and greenlets.
2. `graph.py` follows references from them. `type_table.py` says what an object's type is like, and
   `shapes.py`, `extensions.py` and `frames.py` give its size and where its references are.
3. `sweep.py` searches the rest of the memory for objects that no root reaches, and for free space.
4. `paths.py` gives each object a path in `path_tree.py`, and `report.py` names the paths and the types.
"""
