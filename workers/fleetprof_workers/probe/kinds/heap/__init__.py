"""Kind `heap`: a census of the objects that a process holds now.

`capture.py` runs the subprogram `reader/` under the supervisor, and `results.py` turns its reply into a
profile. `shared_status.py` is what the two share meanwhile. The decoding itself is in `cpython/heap/`.
"""
