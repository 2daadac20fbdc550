"""How real failures of a call to an agent are put into words."""

import asyncio
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import grpc
import pytest

from fleetprof import FleetprofError
from fleetprof.agent_client import Agents, Endpoint
from fleetprof_protos.v1.reporter_pb2 import PingRequest
from support.redis_servers import free_port


def reason(port, *, tls=False, timeout=20):
    agents = Agents()
    try:
        with pytest.raises(FleetprofError) as raised:
            asyncio.run(
                agents.call(
                    Endpoint("n", "i", "127.0.0.1", port, tls, "s", 0), "Ping", PingRequest(), timeout
                )
            )
    finally:
        agents.close()
    assert raised.value.code == "agent_unreachable"
    return raised.value.detail.partition("can't be reached: ")[2]


@pytest.mark.parametrize(
    ("reply", "tls", "expected"),
    [
        (b"", False, "the connection was closed."),
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", False, "something other than a fleetprof agent answers there."),
        (b"HTTP/1.1 400 Bad Request\r\n\r\n", True, "the TLS handshake failed."),
    ],
)
def test_another_server_at_the_address(reply, tls, expected):
    def answer():
        with listener.accept()[0] as connection:
            connection.recv(2**16)
            connection.sendall(reply)
            connection.shutdown(socket.SHUT_WR)
            with suppress(OSError):
                while connection.recv(2**16):
                    pass

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=answer, daemon=True).start()
        assert reason(listener.getsockname()[1], tls=tls) == expected


def test_no_server_a_silent_one_and_another_grpc_service():
    assert reason(free_port()) == "the connection was refused."
    with socket.create_server(("127.0.0.1", 0)) as silent:
        assert reason(silent.getsockname()[1], timeout=0.1) == "it didn't answer in time."
    server = grpc.server(ThreadPoolExecutor(1))
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    assert reason(port).startswith("something other than a fleetprof agent")
    server.stop(0).wait()
