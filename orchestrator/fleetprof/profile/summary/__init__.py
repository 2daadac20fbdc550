"""A profile's summary: its top functions and its findings."""
