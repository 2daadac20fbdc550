"""The program that reads libraries' symbols and unwind tables. `client` is how a reader uses it."""
