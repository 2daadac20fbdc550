"""The program that takes one census. It takes a request as JSON in its argument, and prints its reply."""
