"""The program that starts a thread in the target. It runs on the standard library alone, to start quickly.

`memray attach` plants breakpoints and waits for the target to hit one, which a blocked target never does, and
a gdb that is killed meanwhile leaves them behind to kill the target. This plants none and never waits: it
stops the target, borrows a thread if one is at a safe point, and lets go.
"""
