"""From stored results to the bytes of a format, for the API and for the command line without a service."""
