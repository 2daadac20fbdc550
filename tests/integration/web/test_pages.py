"""The pages' routes and static files, tested without a browser."""

import re
from datetime import UTC, datetime, timedelta
from urllib.parse import urljoin

import pytest

from fleetprof.viewer import assets
from fleetprof.web.routes import PAGES


@pytest.fixture
def anyone(service):
    with service.http_as(None) as http:
        yield http


@pytest.mark.parametrize("page", PAGES)
def test_a_page_finds_its_files_under_any_prefix(service, anyone, page):
    path = page.format(id="anything")
    reply = anyone.get(service.url + path)
    assert reply.headers["content-type"] == "text/html; charset=utf-8"
    policy = reply.headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    assert reply.headers["referrer-policy"] == "no-referrer"
    base, *files = re.findall(r'(?:href|src)="([^"]+)"', reply.text)
    assert urljoin(f"https://proxy.example/tools{path}", base) == "https://proxy.example/tools/"
    assert "static/main.js" in files
    assert all(file.startswith("static/") for file in files)


def test_the_viewer_is_the_same_as_in_the_html_format(service, anyone):
    assert anyone.get(f"{service.url}/static/viewer/scripts/mount.js").text == assets.read("scripts/mount.js")


def test_the_service_turns_a_typed_duration_into_a_time(service, anyone):
    before = datetime.now(UTC)
    time = datetime.fromisoformat(service.http.get("/time", params={"ago": "1m30s"}).json())
    assert before <= time + timedelta(seconds=90) <= datetime.now(UTC)
    for wrong in ("soon", "-1", "9" * 30):
        assert "`ago`" in service.http.get("/time", params={"ago": wrong}).json()["detail"]
    assert anyone.get("/time", params={"ago": "1s"}).status_code == 401


def test_a_file_is_sent_again_only_when_it_has_changed(service, anyone):
    url = f"{service.url}/static/main.js"
    first = anyone.get(url)
    assert (first.headers["content-encoding"], first.headers["cache-control"]) == ("gzip", "no-cache")
    assert anyone.get(url, headers={"If-None-Match": first.headers["etag"]}).status_code == 304
    plain = anyone.get(url, headers={"If-None-Match": '"older"', "Accept-Encoding": "identity"})
    assert (plain.content, "content-encoding" in plain.headers) == (first.content, False)


@pytest.mark.parametrize("name", ["", "pages", "..%2Ffiles.py", "%2Fetc%2Fpasswd", "main.js%00"])
def test_nothing_else_is_served(service, anyone, name):
    assert anyone.get(f"{service.url}/static/{name}").json()["code"] == "not_found"
