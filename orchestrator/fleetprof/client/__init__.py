"""The Python client. Its logic is written once, as flows that a blocking or an async session drives."""
