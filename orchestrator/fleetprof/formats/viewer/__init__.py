"""The interactive viewer: its static files, and the data that they draw."""
