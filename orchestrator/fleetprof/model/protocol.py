"""The protocol number, which stands for everything that the APIs, workers and agents tell each other.

A part ignores the fields that it doesn't know, so it must never handle a request with a higher number than
its own. A part or a request that states no number has 0.
"""

from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode

PROTOCOL = 5


def upgrade_needed(part: str, protocol: int, api_protocol: int = PROTOCOL) -> FleetprofError:
    """For a part whose number differs from the API's. `part` reads like `agent of node web-1`."""
    if protocol < api_protocol:
        detail = f"The {part} needs an upgrade: it has protocol {protocol}, and the API has {api_protocol}."
    else:
        detail = f"The API needs an upgrade: it has protocol {api_protocol}, and the {part} has {protocol}."
    return FleetprofError(ErrorCode.UPGRADE_NEEDED, detail)
