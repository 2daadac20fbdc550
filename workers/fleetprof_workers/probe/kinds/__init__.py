"""One folder for each way to capture."""
