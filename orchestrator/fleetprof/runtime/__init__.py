"""What the API, the worker and the agent share as programs: settings, logs, sockets and self-monitoring."""
