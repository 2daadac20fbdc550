"""The web pages of a real service, in real Chromium."""

import uuid
from contextlib import contextmanager

from playwright.sync_api import expect

from support.browser import strict_page
from support.service import ADMIN_TOKEN

# Long enough for a capture on a loaded machine.
PATIENCE_SECONDS = 60
_ROW_HEIGHT = 20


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
    expect.set_options(timeout=PATIENCE_SECONDS * 1000)
    with strict_page(browser, f"{service.url}/", expected) as page:
        page.set_default_timeout(PATIENCE_SECONDS * 1000)
        yield Visitor(page, service, expected)


def new_label():
    """By which a test finds its own targets among all that run on the machine."""
    return f"web={uuid.uuid4().hex[:8]}"


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    page.get_by_role("link", name=name, exact=True).click()


def click_box(page, across, depth):
    canvas = page.locator("canvas")
    canvas.click(position={"x": canvas.bounding_box()["width"] * across, "y": (depth + 0.5) * _ROW_HEIGHT})
