"""`functools.cached_property`, without its lock.

On Python 3.11 that lock is one for all instances of a class, so a slow value makes other threads wait for
theirs. Python 3.12 dropped it.
"""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from functools import cached_property
else:

    class cached_property:
        def __init__(self, compute: Any) -> None:
            self._compute = compute

        def __get__(self, instance: Any, owner: Any = None) -> Any:
            if instance is None:
                return self
            # The instance's own attribute hides this descriptor from now on.
            value = vars(instance)[self._compute.__name__] = self._compute(instance)
            return value


__all__ = ["cached_property"]
