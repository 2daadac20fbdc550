"""One file for each command, or for a few closely related ones."""
