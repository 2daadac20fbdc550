"""Hosts, ports and listening sockets."""

import ipaddress
import os
import socket

from fleetprof.common.errors import FleetprofError

DEFAULT_PORT = 8470


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def join_address(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family, backlog=4096)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else error
        raise FleetprofError(
            "cannot_listen",
            f"Can't listen on {join_address(host, port)}: {reason}.",
            "Give another --host or --port; port 0 picks a free one.",
        ) from error
