"""What is known of a process: its interpreter, labels, role, threads and masked command line."""
