"""The subprogram that starts a thread in the target. To start quickly, it imports no third-party package.

`memray attach` sets breakpoints and waits for the target to hit one. A blocked target never does, and if gdb
is killed meanwhile, the breakpoints stay and kill the target. This program sets none and never waits. It
stops the target, makes a few calls on a thread that is at a safe point, if there is one, and detaches.
"""
