"""The probe: all that touches a target. The agent calls it, and the command line runs it with no service.

It needs only the standard library of Python 3.10, so that it can be sent to a host that has nothing of ours.
The heap census also needs NumPy, and memory profiles need all that is installed with fleetprof.
"""
