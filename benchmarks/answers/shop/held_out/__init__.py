"""The programs of the held-out faults. Don't read them while you change the rules."""
