"""What the kernel knows of a socket, asked through netlink as `ss` asks.

Only sockets of the agent's own network namespace are found. A `link` is one of /proc/PID/fd.
"""

import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import NamedTuple

_NETLINK_SOCK_DIAG, _SOCK_DIAG_BY_FAMILY = 4, 20
_REQUEST, _DUMP = 0x1, 0x300
_HEADER, _ATTRIBUTE = struct.Struct("IHHII"), struct.Struct("HH")
_UDIAG_SHOW_PEER, _UNIX_DIAG_PEER, _UNIX_MESSAGE_BYTES = 0x4, 2, 16
_UDIAG_SHOW_NAME, _UNIX_DIAG_NAME = 0x1, 0
_NO_COOKIE = 2**32 - 1
_INET_DIAG_INFO = 2
_ESTABLISHED, SYN_SENT, _TIME_WAIT, LISTEN, _STATES = 1, 2, 6, 10, 12
# In struct inet_diag_msg.
_ID, _INODE, _INET_MESSAGE_BYTES = slice(4, 52), slice(68, 72), 72
# Its state, local and remote port, and local and remote address.
_ENDS = struct.Struct(">xBxxHH16s16s")
# In struct tcp_info: the milliseconds since data was last sent, and last received.
_LAST_DATA = struct.Struct("44xI4xI")
# Listing this many takes about 20 ms.
_MAX_LISTED = 20_000


class SocketRow(NamedTuple):
    inode: int
    state: int
    local: bytes
    local_port: int
    remote: bytes
    remote_port: int


def unix_peer(link: str) -> str | None:
    """The link of the other end of a connected Unix socket."""
    peer = _unix_attribute(link, _UDIAG_SHOW_PEER, _UNIX_DIAG_PEER)
    return f"socket:[{struct.unpack('I', peer)[0]}]" if peer else None


def unix_path(link: str) -> str:
    """Only a socket that listens, or was accepted, has one."""
    return unix_name(_unix_attribute(link, _UDIAG_SHOW_NAME, _UNIX_DIAG_NAME) or b"")


def unix_name(path: bytes) -> str:
    """An abstract name starts with a zero byte, which is written as `@`."""
    name = b"@" + path[1:] if path.startswith(b"\0") and any(path) else path
    return name.partition(b"\0")[0].decode(errors="replace")


def _unix_attribute(link: str, show: int, wanted: int) -> bytes | None:
    if inode := inode_of(link):
        for message in _ask(struct.pack("BBxxIIIII", socket.AF_UNIX, 0, 0, inode, show, *[_NO_COOKIE] * 2)):
            return _attribute(message[_UNIX_MESSAGE_BYTES:], wanted)
    return None


def internet_rows(family: int, protocol: int, *, only_listening: bool) -> Iterator[SocketRow]:
    states = 1 << LISTEN if only_listening else (1 << _STATES) - 1 - (1 << _TIME_WAIT)
    size = 4 if family == socket.AF_INET else 16
    for message in _ask(struct.pack("BBxxI48x", family, protocol, states), _DUMP):
        state, local_port, remote_port, local, remote = _ENDS.unpack_from(message)
        (inode,) = struct.unpack("I", message[_INODE])
        yield SocketRow(inode, state, local[:size], local_port, remote[:size], remote_port)


def quiet_seconds(links: set[str]) -> dict[str, float]:
    """For those that are TCP connections: the time since they last sent or received data."""
    wanted = {struct.pack("I", inode): link for link in links if (inode := inode_of(link))}
    quiet = {}
    if not wanted:
        return {}
    for family in (socket.AF_INET, socket.AF_INET6):
        # The kernel locks a socket to give its tcp_info, so we ask for that only of the sockets that we want.
        listed = islice(_ask(_tcp_request(family, bytes(48), extensions=0), _DUMP), _MAX_LISTED)
        for found in [message for message in listed if message[_INODE] in wanted]:
            for message in _ask(_tcp_request(family, found[_ID], extensions=1 << _INET_DIAG_INFO - 1)):
                if info := _attribute(message[_INET_MESSAGE_BYTES:], _INET_DIAG_INFO):
                    quiet[wanted[found[_INODE]]] = min(_LAST_DATA.unpack_from(info)) / 1000
    return quiet


def inode_of(link: str) -> int:
    """0 unless it is a socket. Netlink has only 32 bits for it."""
    inode = int(link[len("socket:[") : -1]) if link.startswith("socket:[") else 0
    return inode if inode < 2**32 else 0


def _tcp_request(family: int, socket_id: bytes, *, extensions: int) -> bytes:
    return struct.pack("BBBxI", family, socket.IPPROTO_TCP, extensions, 1 << _ESTABLISHED) + socket_id


def _ask(request: bytes, flags: int = 0) -> Iterator[bytes]:
    """Yields nothing if the kernel or a sandbox refuses."""
    with suppress(OSError), socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
        # The kernel writes each reply within our own call, so there is never anything to wait for.
        kernel.setblocking(False)
        header = _HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _REQUEST | flags, 0, 0)
        kernel.send(header + request)
        while reply := kernel.recv(2**16):
            start = 0
            while start < len(reply):
                size, kind, *_ = _HEADER.unpack_from(reply, start)
                if kind != _SOCK_DIAG_BY_FAMILY:
                    return
                yield reply[start + _HEADER.size : start + size]
                start += _aligned(size)


def _attribute(attributes: bytes, wanted: int) -> bytes | None:
    start = 0
    while start < len(attributes):
        size, kind = _ATTRIBUTE.unpack_from(attributes, start)
        if kind == wanted:
            return attributes[start + _ATTRIBUTE.size : start + size]
        start += _aligned(size)
    return None


def _aligned(size: int) -> int:
    return (size + 3) & ~3
