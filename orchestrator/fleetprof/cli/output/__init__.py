"""Printing to the terminal, and saving results to files and folders."""
