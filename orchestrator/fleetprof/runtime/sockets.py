"""Listening sockets."""

import os
import socket

from fleetprof.common.errors import FleetprofError
from fleetprof.common.network import join_address
from fleetprof.model.codes import ErrorCode


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        # Python would make `::` take IPv6 only.
        both = family == socket.AF_INET6 and socket.has_dualstack_ipv6()
        return socket.create_server((host, port), family=family, backlog=4096, dualstack_ipv6=both)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise FleetprofError(
            ErrorCode.CANNOT_LISTEN, f"Can't listen on {join_address(host, port)}: {reason}."
        ) from error
