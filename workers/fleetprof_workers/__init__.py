"""The services that do the work: the RQ worker and the node agent. Internal."""
