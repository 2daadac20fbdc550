"""The web pages of a real service, in real Chromium."""

import uuid
from contextlib import contextmanager

from playwright.sync_api import expect

from support.browser import new_page, strict
from support.service import ADMIN_TOKEN

# Long enough for a capture on a loaded machine.
TIMEOUT_SECONDS = 60
ROW_HEIGHT = 20
NO_SUCH_PID = 2**31 - 1


def sign_in_link(service, path="/", token=ADMIN_TOKEN):
    reply = service.http.post("/session/links", headers={"Authorization": f"Bearer {token}"})
    return f"{service.url}{path}#{reply.raise_for_status().json()['url'].partition('#')[2]}"


class Visitor:
    """One browser. Its test fails on a request to another host, and on a console error not in `expected`."""

    def __init__(self, page, service, expected):
        self.page, self.service, self.expected = page, service, expected

    def enter(self, path="/", token=ADMIN_TOKEN):
        self.page.goto(sign_in_link(self.service, path, token))
        expect(self.page.get_by_role("navigation")).to_be_visible()
        return self.page


@contextmanager
def visit(browser, service):
    expected = []
    expect.set_options(timeout=TIMEOUT_SECONDS * 1000)
    with new_page(browser) as page, strict(page, f"{service.url}/", expected):
        page.set_default_timeout(TIMEOUT_SECONDS * 1000)
        yield Visitor(page, service, expected)


def new_label():
    """A unique label, so that a test can find its own targets among all processes on the machine."""
    return f"web={uuid.uuid4().hex[:8]}"


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def position(page, across, depth):
    """A point in the flame graph: `across` is a share of its width, and `depth` is a row."""
    return {"x": page.locator("canvas").bounding_box()["width"] * across, "y": (depth + 0.5) * ROW_HEIGHT}


def click_box(page, across, depth):
    page.locator("canvas").click(position=position(page, across, depth))
