"""Running a whole service on this machine, as children of one command."""
