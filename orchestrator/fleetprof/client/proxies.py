"""Which proxy of the environment, if any, leads to the service.

httpx would set up every proxy that the environment names, and fail on one that this URL doesn't even use. It
would also send a local service's token to a proxy.
"""

import ipaddress
import socket
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple
from urllib.request import getproxies, proxy_bypass_environment  # type: ignore[attr-defined]

import httpx

from fleetprof.client.errors import invalid_request
from fleetprof.common.network import is_loopback


class Proxy(NamedTuple):
    variable: str
    server: httpx.Proxy

    @property
    def is_socks(self) -> bool:
        return self.server.url.scheme.startswith("socks")


def proxy_for(url: httpx.URL) -> Proxy | None:
    proxies = getproxies()
    name = next((name for name in (url.scheme, "all") if proxies.get(name)), None)
    if name is None or _is_this_machine(url.host) or _is_exempt(url, proxies.get("no", "")):
        return None
    variable, address = f"{name.upper()}_PROXY", proxies[name]
    # Desktops write socks:// for SOCKS 5.
    address = address.replace("socks://", "socks5://") if "://" in address else f"http://{address}"
    with suppress(ValueError, httpx.InvalidURL):
        if (server := httpx.Proxy(address)).url.host:
            return Proxy(variable, server)
    # The message leaves out the value, since it may hold a password.
    raise invalid_request(
        f"{variable} should look like http://HOST:PORT, https://HOST:PORT or socks5://HOST:PORT.",
        f"Correct it, or add {url.host} to NO_PROXY.",
    )


class SocksHandshake:
    """For httpx's `trace` extension, in one request.

    httpcore waits for ever for a SOCKS proxy. If the handshake fails, it leaves the connection open, and lets
    socksio's own errors through.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds

    def trace(self, event: str, details: dict[str, Any]) -> None:
        if self._has_failed(event, details):
            self._stream.close()
            _translate(details["exception"])

    async def async_trace(self, event: str, details: dict[str, Any]) -> None:
        if self._has_failed(event, details):
            await self._stream.aclose()
            _translate(details["exception"])

    def _has_failed(self, event: str, details: dict[str, Any]) -> bool:
        if event == "socks.setup_socks5_connection.started":
            self._stream = details["stream"]
            self._stream.read = partial(self._stream.read, timeout=self._seconds)
        return event == "socks.setup_socks5_connection.failed"


def _translate(error: BaseException) -> None:
    if type(error).__module__.startswith("socksio"):
        raise httpx.ProxyError("the proxy doesn't speak SOCKS 5") from error


def _is_this_machine(host: str) -> bool:
    host = host.removesuffix(".").removeprefix("::ffff:")
    return (
        is_loopback(host)
        or host in ("0.0.0.0", "::", socket.gethostname().lower())
        or host.endswith(".localhost")
    )


def _is_exempt(url: httpx.URL, no_proxy: str) -> bool:
    entries = [entry.strip().rpartition("://")[2].removeprefix("*.") for entry in no_proxy.split(",")]
    for entry in entries:
        with suppress(ValueError):
            if ipaddress.ip_address(url.host) in ipaddress.ip_network(entry.strip("[]"), strict=False):
                return True
    return "*" in entries or bool(proxy_bypass_environment(url.netloc.decode(), {"no": ",".join(entries)}))
