"""What crosses the HTTP API: requests, records and summaries."""
