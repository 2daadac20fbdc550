"""Clients that disconnect, fall silent or stop reading must not hold the API's memory."""

import socket
from contextlib import ExitStack

import psutil
import pytest

from support.service import ADMIN_TOKEN
from support.waiting import wait_for

WAIT = "Prefer: wait=300\r\n"


def request(path, method="GET", more=""):
    headers = f"Host: test\r\nAuthorization: Bearer {ADMIN_TOKEN}\r\n{more}"
    return f"{method} {path} HTTP/1.1\r\n{headers}\r\n".encode()


def connect(service, sent):
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    client.settimeout(90)
    client.connect(("127.0.0.1", service.port))
    client.sendall(sent)
    return client


def other_requests(service):
    return service.http.get("/health").json()["apis"][0]["calls_in_flight"] - 1


def test_a_long_poll_ends_with_its_connection(service, processes):
    id = service.submit(kind="wall", pid=processes.target("sleeper").pid, duration=300, rate=1)
    polls = [request(f"/api/v1/profiles/{id}?wait=300"), request(f"/api/v1/profiles/{id}/result", more=WAIT)]
    with ExitStack() as clients:
        for poll in polls * 25:
            clients.enter_context(connect(service, poll))
        wait_for(lambda: other_requests(service) >= 50, "the polls to arrive")
    wait_for(lambda: other_requests(service) == 0, "the polls to end")
    assert service.http.delete(f"/profiles/{id}").is_success


@pytest.mark.long
def test_silent_and_unread_connections_are_closed_but_a_waiting_one_is_not(own_service):
    service = own_service.start(worker=False, agent=False)
    service.start_simulated_agents(1)
    id = service.submit(pid=1)
    dead = {
        "says nothing": b"",
        "sends half a head": b"GET /healthz HTTP/1.1\r\nHost",
        "sends half a body": request("/api/v1/profiles", "POST", "Content-Length: 100\r\n") + b"{",
        "reads nothing": request("/api/v1/openapi.json") * 300,
        "sends a stray line": request("/healthz"),
    }
    with ExitStack() as stack:
        waiting = stack.enter_context(connect(service, request(f"/api/v1/profiles/{id}?wait=300")))
        clients = {name: stack.enter_context(connect(service, sent)) for name, sent in dead.items()}
        assert b"200 OK" in clients["sends a stray line"].recv(4096)
        clients["sends a stray line"].sendall(b"\r\n")

        def still_open():
            ports = {
                each.raddr.port for each in psutil.Process(service.api.pid).net_connections() if each.raddr
            }
            return {name for name, client in clients.items() if client.getsockname()[1] in ports}

        wait_for(lambda: still_open() == dead.keys(), "all to be accepted")
        wait_for(lambda: not still_open(), "the API to close them", 120, pause=0.5)
        assert other_requests(service) == 1
        service.http.post(f"/profiles/{id}/cancel").raise_for_status()
        assert b"200 OK" in waiting.recv(4096)
    assert "Traceback" not in service.log("api")
