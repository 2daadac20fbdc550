"""What the services' entry points share. It imports nothing of ours, since it runs first."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def importing() -> Iterator[None]:
    """Imports make many lasting objects and almost no garbage, so no collection needs to scan them."""
    gc.disable()
    yield
    gc.freeze()
    gc.enable()
