"""The FastAPI application, its middleware and its error replies."""
