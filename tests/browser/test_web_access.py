"""Sessions in a real browser: links, roles, other sites, and results that contain scripts."""

import json
import subprocess
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from playwright.sync_api import expect

from support.browser import new_page, strict
from support.processes import require_program
from support.serving import serving
from support.web import NO_SUCH_PID, TIMEOUT_SECONDS, follow, new_label, press, sign_in_link

# What a script in a result could try. Each must be refused.
REACH_FOR_THE_SESSION = """async (url) => {
  const call = () => fetch(url, {credentials: "include"});
  const tries = [() => document.cookie, () => localStorage.length, call];
  const refusals = await Promise.all(tries.map(async (each) => {
    try { await each(); return "reached"; } catch (error) { return error.name; }
  }));
  return [origin, opener, ...refusals];
}"""


@pytest.fixture
def new_token(service):
    name = new_label().replace("=", "-")
    yield lambda role, **limits: (name, service.new_token(name, role, **limits))
    service.http.delete(f"/tokens/{name}")


@pytest.fixture
def neighbour(service):
    """Another server on the same host, which browsers count as the same site. It proxies /tools/."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            reply = httpx.Response(200, html="")
            if self.path.startswith("/tools/"):
                headers = {name: value for name, value in self.headers.items() if name != "Host"}
                url = service.url + self.path.removeprefix("/tools")
                reply = upstream.send(httpx.Request(self.command, url, headers=headers))
            self.send_response(reply.status_code)
            for name in {"content-type", "content-security-policy", "set-cookie"} & set(reply.headers):
                self.send_header(name, reply.headers[name])
            self.end_headers()
            self.wfile.write(reply.content)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    with service.http_as(None) as upstream, serving(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as server:
        yield f"http://127.0.0.1:{server.server_port}/"


def test_a_link_works_once_and_leaves_no_trace(visitor, service):
    page, id = visitor.page, service.capture(kind="stacks", pid=NO_SUCH_PID)["profiling_id"]
    link = sign_in_link(service, f"/profiles/{id}")
    sent = []
    page.on("request", sent.append)
    page.goto(link)
    expect(page.get_by_role("alert")).to_contain_text("no_such_process")
    assert page.url == f"{service.url}/profiles/{id}"
    assert page.evaluate("document.cookie") == ""
    code = link.partition("=")[2]
    assert [each.url for each in sent if code in json.dumps(each.all_headers())] == [
        f"{service.url}/api/v1/session"
    ]

    visitor.expected.append("status of 401")
    with page.expect_response("**/session"):
        page.goto(link)
    expect(page.get_by_role("alert")).to_contain_text("no_such_process")

    page.locator(".account summary").click()
    press(page, "Sign out")
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.context.cookies() == []
    page.goto(link)
    expect(page.get_by_text("This sign-in link has been used")).to_be_visible()
    page.get_by_label("Token").fill("wrong ✗")
    press(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("The token is unknown")


def test_a_reader_is_offered_no_change_and_is_signed_out_when_revoked(visitor, service, new_token):
    name, token = new_token("read")
    id = service.capture(kind="stacks", pid=NO_SUCH_PID)["profiling_id"]
    page = visitor.enter(f"/profiles/{id}", token)
    expect(page.get_by_role("alert")).to_be_visible()
    expect(page.locator("main").locator("button, .button")).to_have_text(["Copy link"])
    follow(page, "Rules")
    expect(page.get_by_role("heading", name="Rules", exact=True)).to_be_visible()
    expect(page.get_by_role("button", name="New rule")).to_have_count(0)
    follow(page, "Fleet")
    expect(page.get_by_text("can read, but not capture")).to_be_visible()
    expect(page.get_by_role("table").get_by_role("checkbox")).to_have_count(0)

    visitor.expected.append("status of 401")
    service.http.delete(f"/tokens/{name}").raise_for_status()
    page.reload()
    expect(page.get_by_text("has been revoked")).to_be_visible()
    expect(page.get_by_role("navigation")).to_be_hidden()


@pytest.mark.ci
def test_a_limited_token_is_offered_its_kinds(visitor, new_token):
    page = visitor.enter("/", new_token("profile", kinds=["stacks", "wall"])[1])
    expect(page.get_by_role("radiogroup").locator("label")).to_have_text(["Wall", "Stacks"])


@pytest.mark.ci
def test_a_page_on_another_port_cant_use_the_session(visitor, service, neighbour):
    key, value = new_label().split("=")
    body = json.dumps({"kind": "stacks", "pid": NO_SUCH_PID, "tags": {key: value}})
    other = visitor.enter("/history").context.new_page()
    other.goto(neighbour)
    with other.expect_response("**/api/v1/profiles") as posted:
        send = "([url, body]) => fetch(url, {method: 'POST', body, mode: 'no-cors', credentials: 'include'})"
        other.evaluate(send, [f"{service.url}/api/v1/profiles", body])
    assert posted.value.status == 403
    with other.expect_response("**/debug/pprof/**") as started:
        other.evaluate("(url) => { location = url }", f"{service.url}/debug/pprof/profile?pid={NO_SUCH_PID}")
    assert started.value.status == 401
    assert service.http.get("/profiles", params={"tag": f"{key}={value}"}).json()["items"] == []


@pytest.mark.ci
def test_the_pages_work_under_a_proxys_prefix(browser, service, neighbour):
    id = service.capture(kind="stacks", pid=NO_SUCH_PID)["profiling_id"]
    root = f"{neighbour}tools"
    with new_page(browser) as page, strict(page, f"{root}/"):
        page.goto(sign_in_link(service, f"/profiles/{id}").replace(service.url, root))
        expect(page.get_by_role("alert")).to_contain_text("no_such_process", timeout=TIMEOUT_SECONDS * 1000)
        assert [cookie["path"] for cookie in page.context.cookies()] == ["/tools/api/v1"]
        follow(page, "History")
        expect(page).to_have_url(f"{root}/history")
        page.locator(f"a[href$='{id}']").click()
        expect(page).to_have_url(f"{root}/profiles/{id}")


@pytest.mark.ci
def test_results_with_scripts_work_but_cant_reach_the_session(visitor, service, processes):
    require_program("gdb")
    target = processes.target("leaker", "leak", stdin=subprocess.PIPE)
    record = service.capture(kind="memory", pid=target.pid, duration=0.3, leaks=True)
    processes.end(target)
    assert record["has_result"], record
    page = visitor.enter(f"/profiles/{record['profiling_id']}")
    expect(page.locator(".fp-functions .fp-name").first).to_have_text("leak")
    page.get_by_text("Download", exact=True).click()
    urls = page.locator(".record-top .menu a").evaluate_all("links => links.map((link) => link.href)")
    url_of = {url.rpartition("=")[2]: url for url in urls}

    def html():
        page.get_by_label("Search").fill("leak")
        expect(page.get_by_role("status")).to_contain_text("Matched")

    def svg():
        expect(page.locator("text").filter(has_text="leak").first).to_be_visible()

    def flame_graph():
        expect(page.locator("#chart g.frame").filter(has_text="leak").first).to_be_visible()

    def table():
        expect(page.locator("tbody tr").filter(has_text="leak").first).to_be_visible()

    visitor.expected.append("Content Security Policy")
    checks = {"html": html, "svg": svg, "memray-flamegraph": flame_graph, "memray-table": table}
    for format, works in checks.items():
        page.goto(url_of[format])
        works()
        reached = page.evaluate(REACH_FOR_THE_SESSION, f"{service.url}/api/v1/service")
        assert reached == ["null", None, "SecurityError", "SecurityError", "TypeError"], format
