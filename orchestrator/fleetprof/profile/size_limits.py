"""How large a result may be."""

from fleetprof.common.errors import FleetprofError
from fleetprof.common.text import format_bytes
from fleetprof.model.codes import ErrorCode

MAX_RESULT_BYTES = 64 * 2**20
MAX_UNPACKED_BYTES = 512 * 2**20


def too_large(size: int, limit: int, form: str) -> FleetprofError:
    return FleetprofError(
        ErrorCode.RESULT_TOO_LARGE,
        f"The result is {format_bytes(size)} {form}; the limit is {format_bytes(limit)}.",
        "Ask for a shorter duration or a lower rate.",
    )
