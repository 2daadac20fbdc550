"""Reading what the user gives: arguments, targets files and rules files."""
