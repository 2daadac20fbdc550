"""The Python client, and the one HTTP layer that the CLI and the agent use too.

Its logic is written once, as flows. A flow is a generator that yields steps (`Send`, `Sleep`, `Write`) and
does no I/O itself. A blocking or an async session performs each step, and sends the outcome back to the flow.
"""
