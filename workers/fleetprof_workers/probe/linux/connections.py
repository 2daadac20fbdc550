"""The addresses of a process's sockets, in whatever network namespace it is.

Copying the socket with pidfd_getfd would be quicker. But that moves the socket to our own net_cls cgroup, and
keeps it open after the target has closed it.
"""

import os
import re
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from ipaddress import IPv6Address, ip_address
from itertools import islice
from typing import NamedTuple

from fleetprof_workers.probe.linux import procfs, sockets
from fleetprof_workers.probe.linux.sockets import LISTEN, SYN_SENT, SocketRow

# By the kernel's name for a socket's protocol: its family, its protocol, and its table in /proc/PID/net.
_TABLES = {
    "TCP": (socket.AF_INET, socket.IPPROTO_TCP, "tcp"),
    "TCPv6": (socket.AF_INET6, socket.IPPROTO_TCP, "tcp6"),
    "UDP": (socket.AF_INET, socket.IPPROTO_UDP, "udp"),
    "UDPv6": (socket.AF_INET6, socket.IPPROTO_UDP, "udp6"),
}
_MAX_ROWS = 50_000
_LOCAL_V4 = re.compile(r"(\d+\.\d+\.\d+\.\d+)\n\s+/32 host LOCAL")
_MAX_LISTENERS = 256


class Connection(NamedTuple):
    address: str
    port: int
    is_connecting: bool
    # It was accepted, so the other end is a client.
    is_incoming: bool


def protocol_of(pid: int, descriptor: int) -> str:
    """Such as `TCP`, `UDPv6` or `UNIX-STREAM`. Empty if it has been closed."""
    with suppress(OSError):
        return os.getxattr(f"/proc/{pid}/fd/{descriptor}", "system.sockprotoname").rstrip(b"\0").decode()
    return ""


def is_internet(protocol: str) -> bool:
    return protocol in _TABLES


def network_of(pid: int) -> str:
    """A name for its network namespace, which is unique on the node."""
    with suppress(OSError):
        return os.readlink(f"/proc/{pid}/ns/net")
    return ""


def connections(pid: int, protocol: str, inodes: set[int]) -> dict[int, Connection]:
    """It walks the kernel's whole table of connections, which takes milliseconds."""
    rows = list(_rows(pid, protocol))
    listening = {row.local_port for row in rows if row.state == LISTEN}
    return {
        row.inode: Connection(_text(row.remote), row.remote_port, row.state == SYN_SENT, is_incoming)
        for row in rows
        if row.inode in inodes and row.remote_port
        for is_incoming in [row.local_port in listening and row.state != SYN_SENT]
    }


def listening_addresses(pid: int) -> list[str]:
    """Each `ADDRESS:PORT` at which the process takes TCP connections."""
    inodes, found = set(map(sockets.inode_of, procfs.open_pipes(pid).readable)) - {0}, list[str]()
    for protocol in ("TCP", "TCPv6") if inodes else ():
        for row in _rows(pid, protocol, only_listening=True):
            if row.inode in inodes:
                addresses = [_text(row.local)] if any(row.local) else _own_addresses(pid, protocol)
                found += [endpoint(address, row.local_port) for address in addresses]
    return list(dict.fromkeys(found))[:_MAX_LISTENERS]


def endpoint(address: str, port: int) -> str:
    return f"[{address}]:{port}" if ":" in address else f"{address}:{port}"


def sockaddr_text(data: bytes) -> str:
    """`ADDRESS:PORT`, or the path of a Unix socket. Empty for any other family."""
    family, port = int.from_bytes(data[:2], "little"), int.from_bytes(data[2:4], "big")
    if family == socket.AF_UNIX:
        return sockets.unix_name(data[2:])
    packed = {socket.AF_INET: data[4:8], socket.AF_INET6: data[8:24]}.get(family, b"")  # type: ignore[call-overload]
    return endpoint(_text(packed), port) if len(packed) in (4, 16) else ""


def _own_addresses(pid: int, protocol: str) -> list[str]:
    addresses: list[str] = _LOCAL_V4.findall("".join(_lines(f"/proc/{pid}/net/fib_trie")))
    if protocol == "TCPv6":
        addresses += [_text(bytes.fromhex(line[:32])) for line in _lines(f"/proc/{pid}/net/if_inet6")]
    return addresses


def _text(packed: bytes) -> str:
    address = ip_address(packed)
    return str((isinstance(address, IPv6Address) and address.ipv4_mapped) or address)


def _rows(pid: int, protocol: str, *, only_listening: bool = False) -> Iterator[SocketRow]:
    """Netlink is several times quicker than /proc, but it answers only for our own namespace."""
    family, number, table = _TABLES[protocol]
    if network_of(pid) == network_of(os.getpid()):
        rows = sockets.internet_rows(family, number, only_listening=only_listening)
        if first := next(rows, None):
            yield first
            yield from islice(rows, _MAX_ROWS)
            return
    for line in islice(_lines(f"/proc/{pid}/net/{table}"), 1, None):
        _, local, remote, state, *_, inode = line.split(None, 10)[:10]
        if only_listening and int(state, 16) != LISTEN:
            # The table starts with the listening sockets.
            return
        if inode != "0":
            yield SocketRow(int(inode), int(state, 16), *_parse(local), *_parse(remote))


def _parse(text: str) -> tuple[bytes, int]:
    """The kernel prints an address as 32-bit words in the machine's byte order."""
    address, _, port = text.partition(":")
    words = [int(address[at : at + 8], 16) for at in range(0, len(address), 8)]
    return struct.pack(f"={len(words)}I", *words), int(port, 16)


def _lines(path: str) -> Iterator[str]:
    with suppress(OSError), open(path, errors="replace") as file:
        yield from islice(file, _MAX_ROWS)
