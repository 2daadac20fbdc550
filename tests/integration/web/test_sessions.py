"""Sessions and sign-in links, as a browser would use them."""

import json
import os
import pty
import re
import select
import socket
import uuid

import httpx
import pytest

from fleetprof.runtime.credentials import digest
from fleetprof.store import keys
from fleetprof.store.sessions import KEPT_PER_TOKEN
from support.processes import script
from support.service import ADMIN_TOKEN, AGENT_TOKEN
from support.waiting import wait_for

CAPTURE = {"kind": "stacks", "node_id": "alpha", "pid": 2**31 - 1}


@pytest.fixture
def browser(service):
    with service.http_as(None) as http:
        yield http


@pytest.fixture
def token(service):
    """A name and a token that may profile."""
    name = f"web-{uuid.uuid4().hex[:8]}"
    yield name, service.new_token(name, "profile")
    service.http.delete(f"/tokens/{name}")


def sign_in(browser, authorization=f"Bearer {ADMIN_TOKEN}", **headers):
    """Returns the header that requests need in order to change anything."""
    reply = browser.post("/session", headers={"Authorization": authorization, **headers})
    assert reply.status_code == 201, reply.text
    return {"X-Session-Key": reply.json()["key"]}


def new_code(http, **body):
    return http.post("/session/links", json=body).raise_for_status().json()["url"].partition("#sign-in=")[2]


def submitted_by(service, name):
    entries = service.http.get("/audit", params={"by": name}).json()["items"]
    return [entry for entry in entries if entry["kind"]]


def test_the_cookie_is_hidden_from_scripts_and_other_sites(service, browser):
    reply = browser.post("/session", headers={"Authorization": f"Bearer {ADMIN_TOKEN}"})
    pair, *attributes = reply.headers["set-cookie"].split("; ")
    assert pair.startswith(f"fleetprof_session_{service.port}=")
    assert sorted(attributes) == ["HttpOnly", "Max-Age=604800", "SameSite=strict"]
    assert ADMIN_TOKEN not in pair + reply.text
    assert browser.get("/service").json()["token"]["name"] == "admin"


@pytest.mark.parametrize(
    ("origin", "port", "secure"),
    [("https://prof.example", 443, True), ("http://localhost:9", 9, False), ("http://[", 80, False)],
)
def test_the_cookie_matches_the_address_that_the_browser_sees(browser, origin, port, secure):
    reply = browser.post("/session", headers={"Authorization": f"Bearer {ADMIN_TOKEN}", "Origin": origin})
    assert reply.headers["set-cookie"].startswith(f"fleetprof_session_{port}=")
    assert ("; Secure" in reply.headers["set-cookie"]) == secure


def test_a_link_signs_in_once_as_its_token(service, browser, token):
    name, secret = token
    with service.http_as(secret) as owner:
        code = new_code(owner)
    for authorization in (f"Bearer {code}", f"Link {code}"):
        assert browser.get("/service", headers={"Authorization": authorization}).status_code == 401
    key = sign_in(browser, f"Link {code}")
    assert browser.get("/service").json()["token"]["name"] == name
    assert browser.get("/audit").status_code == 403
    again = browser.post("/session", headers={"Authorization": f"Link {code}"})
    assert (again.status_code, again.json()["detail"]) == (
        401,
        "This sign-in link has been used, or has expired.",
    )
    assert service.http.get("/audit", params={"by": name}).json()["items"][0]["action"] == "sign_in"

    stored = b"".join(
        name + service.redis.get(name)
        for name in service.redis.scan_iter("fleetprof:s*", count=10_000, _type="string")
    )
    for hidden in (code, secret, *key.values(), *browser.cookies.values()):
        assert hidden not in service.log("api") + stored.decode()


def test_a_link_expires(service, browser):
    code = new_code(service.http, duration=0.05)
    wait_for(lambda: not service.redis.exists(keys.SIGN_IN_LINK + digest(code)), "the link to expire")
    assert browser.post("/session", headers={"Authorization": f"Link {code}"}).status_code == 401
    assert service.http.post("/session/links", json={"duration": 3601}).status_code == 422
    usual = service.http.post("/session/links").json()["url"].partition("=")[2]
    assert 200 < service.redis.ttl(keys.SIGN_IN_LINK + digest(usual)) <= 300


def test_a_tokens_links_are_limited(service, token):
    with service.http_as(token[1]) as owner:
        first = keys.SIGN_IN_LINK + digest(new_code(owner))
        listed = f"{keys.SIGN_IN_LINK}of:{digest(token[1])}"
        service.redis.lpush(listed, *(f"{listed}:{n}" for n in range(KEPT_PER_TOKEN - 1)))
        newest = keys.SIGN_IN_LINK + digest(new_code(owner))
    assert (service.redis.exists(first), service.redis.exists(newest)) == (0, 1)
    assert service.redis.ttl(listed) > 0


@pytest.mark.parametrize(("secret", "status"), [("wrong", 401), ("", 401), (AGENT_TOKEN, 403)])
def test_only_a_readers_token_signs_in(browser, secret, status):
    reply = browser.post("/session", headers={"Authorization": f"Bearer {secret}".strip()})
    assert (reply.status_code, "set-cookie" in reply.headers) == (status, False)


def test_a_change_needs_the_key_for_any_content_type(service, browser, token):
    name, secret = token
    key = sign_in(browser, f"Bearer {secret}")
    for media_type in ("text/plain", "application/x-www-form-urlencoded", "application/json"):
        reply = browser.post("/profiles", content=json.dumps(CAPTURE), headers={"Content-Type": media_type})
        assert (reply.status_code, reply.json()["code"]) == (403, "forbidden")
    assert browser.delete("/session").status_code == 403
    for wrong in ("", "fp_wrong", *browser.cookies.values()):
        assert browser.post("/profiles", json=CAPTURE, headers={"X-Session-Key": wrong}).status_code == 401
    assert submitted_by(service, name) == []
    assert browser.post("/profiles", json=CAPTURE, headers=key).json()["submitted_by"] == name
    assert len(submitted_by(service, name)) == 1


def test_the_key_is_refused_without_the_cookie(browser):
    key = sign_in(browser)
    browser.cookies.clear()
    assert browser.get("/service", headers=key).status_code == 401


@pytest.mark.parametrize(
    ("site", "status"), [("cross-site", 403), ("same-site", 403), ("same-origin", 200), ("none", 200)]
)
def test_other_sites_cant_even_read(browser, site, status):
    sign_in(browser)
    assert browser.get("/service", headers={"Sec-Fetch-Site": site}).status_code == status


def test_cors_does_not_let_other_sites_send_the_key(service, browser):
    asked = {"Origin": "http://127.0.0.1:9", "Access-Control-Request-Method": "POST"}
    for path in ("/session", "/profiles"):
        reply = browser.options(path, headers=asked)
        assert not reply.is_success
        assert not any(name.startswith("access-control") for name in reply.headers)


def test_routes_outside_the_api_never_take_the_cookie(service, browser, token):
    name, secret = token
    key = sign_in(browser, f"Bearer {secret}")
    headers = {**key, "Cookie": "; ".join(map("=".join, browser.cookies.items()))}
    described = browser.get("/openapi.json").json()["paths"]
    outside = [
        (method, path)
        for path, operations in described.items()
        for method, operation in operations.items()
        if operation.get("security") and not path.startswith("/api/v1")
    ]
    assert {("get", "/debug/pprof/profile"), ("get", "/worker/cpu_profile")} <= set(outside)
    for method, path in outside:
        reply = browser.request(method, service.url + path, params={"pid": CAPTURE["pid"]}, headers=headers)
        assert reply.status_code == 401, path
    assert submitted_by(service, name) == []


def test_a_session_makes_no_other_credential(browser):
    key = sign_in(browser)
    assert browser.post("/session", headers=key).status_code == 401
    assert browser.post("/session/links", headers=key).status_code == 401
    assert browser.post("/tokens", json={"name": "more", "role": "admin"}, headers=key).status_code == 401


def test_revoking_a_token_ends_its_sessions_and_links(service, browser, token):
    name, secret = token
    sign_in(browser, f"Bearer {secret}")
    with service.http_as(secret) as owner:
        code = new_code(owner)
    service.http.delete(f"/tokens/{name}").raise_for_status()
    # A new token with the same name must not restore them.
    service.new_token(name, "profile")
    assert "revoked" in browser.get("/service").json()["detail"]
    assert browser.post("/session", headers={"Authorization": f"Link {code}"}).status_code == 401


def test_signing_out_or_in_again_ends_the_session_itself(browser):
    sign_in(browser)
    first = "=".join(*browser.cookies.items())
    key = sign_in(browser)
    second = "=".join(*browser.cookies.items())
    assert browser.delete("/session", headers=key).status_code == 204
    assert not browser.cookies
    for cookie in (first, second):
        assert browser.get("/service", headers={"Cookie": cookie}).status_code == 401


def test_a_token_overrides_the_cookie_and_a_proxys_password_does_not(browser, token):
    sign_in(browser)
    as_token = browser.get("/service", headers={"Authorization": f"Bearer {token[1]}"})
    assert as_token.json()["token"]["name"] == token[0]
    assert browser.get("/service", headers={"Authorization": "Bearer wrong"}).status_code == 401
    assert browser.get("/service", auth=("proxy", "password")).json()["token"]["name"] == "admin"


@pytest.mark.long
def test_sessions_span_a_services_apis_and_stay_apart_from_other_services(service, own_service, browser):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    argv = [script("fleetprof-api"), "--redis-url", service.redis_url, "--port", port]
    second_api = own_service.spawn("second", argv, env={"FLEETPROF_ADMIN_TOKEN": ADMIN_TOKEN})
    own_service.start(worker=False, agent=False)
    second, other = f"http://127.0.0.1:{port}/api/v1", f"{own_service.url}/api/v1"

    def answers():
        try:
            return browser.get(f"{second}/openapi.json").is_success
        except httpx.TransportError:
            return False

    wait_for(answers, "the second API", 90)
    key = sign_in(browser)
    assert browser.get(f"{second}/service", headers=key).status_code == 200
    assert browser.get(f"{other}/service").status_code == 401

    guest = own_service.new_token("guest", "read")
    browser.post(f"{other}/session", headers={"Authorization": f"Bearer {guest}"}).raise_for_status()
    assert browser.get(f"{other}/service").json()["token"]["name"] == "guest"
    assert browser.get("/service").json()["token"]["name"] == "admin"

    browser.delete(f"{second}/session", headers=key).raise_for_status()
    assert browser.get("/service").status_code == 401
    assert browser.get(f"{other}/service").status_code == 200
    # If it were killed, the shared service's health would go on listing it.
    second_api.terminate()
    second_api.wait(60)


def test_open_prints_a_link_to_the_record(service, browser):
    id = service.submit(**CAPTURE)
    done = service.cli("open", id)
    page, _, code = done.stdout.strip().partition("#sign-in=")
    assert (done.returncode, page) == (0, f"{service.url}/profiles/{id}")
    sign_in(browser, f"Link {code}")
    assert json.loads(service.cli("open", "--json").stdout)["url"].startswith(f"{service.url}/#sign-in=")


@pytest.mark.ci
@pytest.mark.parametrize("terminal", [True, False])
def test_up_prints_its_link_only_to_a_terminal(service, processes, browser, terminal):
    program = (
        "import sys; from fleetprof.cli.commands.open import *; announce_web_page(Address(*sys.argv[1:]))"
    )
    reading, writing = pty.openpty() if terminal else os.pipe()
    argv = [script("python"), "-c", program, service.url, ADMIN_TOKEN]
    assert processes.start(argv, stdout=writing).wait(60) == 0
    printed = ""
    while "fleetprof open" not in printed:
        assert select.select([reading], [], [], 30)[0], printed
        printed += os.read(reading, 4096).decode()
    os.close(reading)
    os.close(writing)
    codes = re.findall(r"#sign-in=([\w-]+)", printed)
    assert len(codes) == terminal
    for code in codes:
        sign_in(browser, f"Link {code}")
