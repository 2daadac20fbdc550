"""The file descriptor behind a socket object or an event loop's transport."""

import struct

from fleetprof_workers.probe.cpython.instances import Instances
from fleetprof_workers.probe.cpython.memory import read

# Where asyncio's transports keep their descriptor, or the transport under TLS.
_LINKS = ("_sock_fd", "_fileno", "_ssl_protocol._transport")
_MAX_LAYERS = 4
# uvloop is compiled, so its links have no names. By type: the types that one of its fields may have.
_UVLOOP_STREAMS = ("TCPTransport", "UnixTransport")
_UVLOOP_LINKS = {"_SSLProtocolTransport": ("SSLProtocol",), "SSLProtocol": _UVLOOP_STREAMS}
_MAX_FIELDS = 64
# Of libuv's uv_stream_t, whose layout is fixed for version 1: its owner, and its descriptor.
_UV_STREAM = struct.Struct("<Q176xi")


def descriptor_of(instances: Instances, address: int) -> int | None:
    objects, head = instances.objects, instances.objects.layout.object_head
    for _ in range(_MAX_LAYERS):
        if not address:
            return None
        kind, name = objects.type_of(address), instances.class_name(address)
        if name == "int":
            return objects.integer(address)
        if "_socket.socket" in instances.class_names(address):
            return int.from_bytes(read(objects.memory, address + head, 4), "little", signed=True)
        if not kind.name.startswith("uvloop."):
            address = next(filter(None, (instances.get(address, link) for link in _LINKS)), 0)
        elif name in _UVLOOP_STREAMS:
            # The handle follows Cython's table of methods.
            handle = objects.word(address + head + 8)
            owner, descriptor = _UV_STREAM.unpack(read(objects.memory, handle, _UV_STREAM.size))
            return descriptor if owner == address else None
        else:
            fields = objects.words(address + head, min((kind.basic_size - head) // 8, _MAX_FIELDS))
            wanted = _UVLOOP_LINKS.get(name, ())
            address = next((field for field in fields if instances.class_name(field) in wanted), 0)
    return None
