"""Names that came with Python 3.11, for the code that the probe runs on 3.10 too."""

import sys

__all__ = ["UTC", "NotRequired", "Self", "StrEnum"]

if sys.version_info >= (3, 11):
    from datetime import UTC
    from enum import StrEnum
    from typing import NotRequired, Self
else:
    from datetime import timezone
    from enum import Enum
    from typing import Any, Optional

    # Nothing reads the two type hints at run time.
    UTC, NotRequired, Self = timezone.utc, Optional, Any

    class StrEnum(str, Enum):
        __str__, __format__ = str.__str__, str.__format__

        @staticmethod
        def _generate_next_value_(name: str, *_: object) -> str:
            return name.lower()
