"""The web pages: one document and its static files. All data comes from /api/v1."""
