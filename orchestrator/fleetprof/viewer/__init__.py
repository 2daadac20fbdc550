"""The interactive viewer's scripts and styles, for the web pages and the html format."""
