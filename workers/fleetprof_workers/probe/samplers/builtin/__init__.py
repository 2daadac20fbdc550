"""Our own sampler, which reads CPython's memory. The agent directs the processes of `reader`."""

READER_MODULE = f"{__name__}.reader"
