"""The environment's proxies. Every proxy here is the test's own, and leads only to the test's service."""

import asyncio
import os
import select
import socket
import socketserver
from contextlib import suppress

import httpx
import pytest

from fleetprof import AsyncClient, Client, FleetprofError
from fleetprof.client.proxies import proxy_for
from support.service import ADMIN_TOKEN
from support.serving import serving

# No resolver knows this name, so only a proxy can reach it.
REMOTE = "http://profiles.invalid:8470"


@pytest.fixture(autouse=True)
def _no_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


class ProxyServer(socketserver.ThreadingTCPServer):
    """Speaks SOCKS 5 and HTTP. With no `port` to lead to, it answers with `instead`."""

    daemon_threads = True

    def __init__(self, port=None, instead=b""):
        super().__init__(("127.0.0.1", 0), None)
        self._port, self._instead, self.connections = port, instead, 0
        self.address = f"127.0.0.1:{self.server_address[1]}"

    def finish_request(self, near, _):
        self.connections += 1
        if not self._port:
            while near.recv(4096):
                near.sendall(self._instead)
            return
        if near.recv(1, socket.MSG_PEEK) == b"\x05":
            for reply in (b"\x05\x00", b"\x05\x00\x00\x01" + bytes(6)):
                near.recv(4096)
                near.sendall(reply)
        with suppress(OSError), socket.create_connection(("127.0.0.1", self._port)) as far:
            while data := (end := select.select([near, far], [], [])[0][0]).recv(2**16):
                (far if end is near else near).sendall(data)


def nodes(url):
    with Client(url, ADMIN_TOKEN, retry_for=0) as client:
        return [node.node_id for node in client.nodes()]


def nodes_by_async(url):
    async def run():
        async with AsyncClient(url, ADMIN_TOKEN, retry_for=0) as client:
            return [node.node_id for node in await client.nodes()]

    return asyncio.run(run())


@pytest.mark.parametrize("ask", [nodes, nodes_by_async])
@pytest.mark.parametrize(
    ("variable", "scheme"), [("ALL_PROXY", "socks5://"), ("all_proxy", "socks://"), ("HTTP_PROXY", "")]
)
def test_only_a_remote_service_is_reached_through_a_proxy(service, monkeypatch, ask, variable, scheme):
    with serving(ProxyServer(service.port)) as proxy:
        monkeypatch.setenv(variable, scheme + proxy.address)
        monkeypatch.setenv("HTTPS_PROXY", "unused://and wrong")
        assert (ask(service.url), proxy.connections) == (["alpha"], 0)
        assert (ask(REMOTE), proxy.connections) == (["alpha"], 1)


@pytest.mark.parametrize("ask", [nodes, nodes_by_async])
@pytest.mark.parametrize(
    "instead", [b"HTTP/1.1 400 Bad Request\r\n\r\n", pytest.param(b"", marks=pytest.mark.long)]
)
def test_a_socks_proxy_that_is_none_or_is_silent_is_named(monkeypatch, ask, instead):
    with serving(ProxyServer(instead=instead)) as proxy:
        monkeypatch.setenv("ALL_PROXY", f"socks5://{proxy.address}")
        with pytest.raises(FleetprofError, match=r"service_unreachable.*proxy in ALL_PROXY.*NO_PROXY"):
            ask(REMOTE)


@pytest.mark.parametrize(
    "value", ["socks4://user:secret@127.0.0.1:1", "http://user:secret@host:port", "http://"]
)
def test_a_proxy_that_cannot_be_used_is_named_without_its_password(monkeypatch, value):
    monkeypatch.setenv("ALL_PROXY", value)
    with pytest.raises(FleetprofError, match="ALL_PROXY should look like") as raised:
        Client(REMOTE, ADMIN_TOKEN)
    assert "secret" not in str(raised.value)


def test_which_hosts_are_reached_directly(monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "http://proxy.invalid")
    monkeypatch.setenv(
        "NO_PROXY", "api, .corp.invalid,*.lab.invalid,192.0.2.0/24,[2001:db8::1],one.invalid:8470"
    )
    local = ["localhost", "localhost.", "a.localhost", "127.0.0.2", "[::1]", "[::ffff:127.0.0.1]", "0.0.0.0"]
    exempt = ["api", "a.corp.invalid", "a.lab.invalid", "192.0.2.9", "[2001:db8::1]", "one.invalid:8470"]
    others = ["rapi", "localhost.invalid", "198.51.100.1", "[2001:db8::2]", "one.invalid:80"]
    hosts = [*local, socket.gethostname(), *exempt, *others]
    assert [host for host in hosts if proxy_for(httpx.URL(f"https://{host}"))] == others
    monkeypatch.setenv("no_proxy", "api,*")
    assert proxy_for(httpx.URL(REMOTE)) is None
