"""Kind `memory`: memray, brought into a running process.

Four processes take part. The agent directs, and never loads memray. `attach` drives gdb, which starts one
thread in the target. That thread runs `inside`, which traces. `read` turns the capture file into a profile.
"""
