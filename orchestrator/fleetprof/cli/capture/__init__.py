"""Running a capture from the command line: submit it, follow it, or launch a command to profile."""
