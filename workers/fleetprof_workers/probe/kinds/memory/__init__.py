"""Kind `memory`: injects memray into a running process, and turns its capture file into a profile.

`capture.py` runs these steps in the agent, which never loads memray itself:

1. `safety.py` checks the target, and `builds.py` picks a memray for its Python version. `prepare.py` is the
   command that downloads more builds.
2. `capture_file.py` creates the file that memray will write, and `channel.py` opens sockets for the target.
3. `injection.py` runs the subprogram `attach/`, which uses gdb to start a thread in the target.
4. That thread fetches the code in `injected/` over the channel, and starts tracing.
5. `monitor.py` waits until tracing ends.
6. `results.py` runs the subprogram `reader/`, which parses the capture file with only the target's rights.
"""
