"""Our own sampler, which reads CPython's memory. The agent directs the processes of `reader`."""
