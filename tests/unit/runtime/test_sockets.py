import socket

from fleetprof.runtime.sockets import listen
from support.networks import two_hosts
from support.processes import require, require_root


def test_the_ipv6_wildcard_takes_ipv4_too():
    require_root()
    require(socket.has_dualstack_ipv6(), "IPv6")
    # In a network namespace, so that nothing else can reach the port.
    with two_hosts(), listen("::", 0) as listener:
        for host in ("127.0.0.1", "::1"):
            with (
                socket.create_connection((host, listener.getsockname()[1])),
                listener.accept()[0] as accepted,
            ):
                assert accepted.getpeername()[0].removeprefix("::ffff:") == host
