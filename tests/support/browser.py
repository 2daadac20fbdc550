"""Real Chromium for tests, and pages that fail their test on errors and stray requests."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from playwright.sync_api import Browser, Page, sync_playwright

from support.processes import require

VIEWPORT = {"width": 1280, "height": 800}
# Chromium uses only the last --disable-features, so this replaces Playwright's own list.
_DISABLED_FEATURES = [
    # Parts of the browser's own interface. Loading them doubles the CPU time of each new window.
    *("InitialWebUI", "PreloadTopChromeWebUI", "WebUIOmniboxPopup", "WebUIOmniboxAimPopup"),
    *("RenderDocument", "SpareRendererForSitePerProcess"),
    # From Playwright's list: these use the network, change URLs or delay input.
    *("AimEnabled", "MediaRouter", "NetworkTimeServiceQuerying", "OptimizationHints", "PreconnectToSearch"),
    *("HttpsUpgrades", "HttpsFirstBalancedModeAutoEnable", "LensOverlay", "PaintHolding"),
]
_FLAGS = [
    f"--disable-features={','.join(_DISABLED_FEATURES)}",
    "--disable-software-rasterizer",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


@contextmanager
def chromium() -> Iterator[Browser]:
    """Hold this for one module at most: Playwright's event loop breaks `asyncio.run` while it is open."""
    # The headless shell is the same browser without its own interface, and takes far less CPU time.
    programs = (os.environ.get("FLEETPROF_CHROMIUM", ""), "chromium-headless-shell", "chromium")
    path = next(filter(None, map(shutil.which, programs)), None)
    require(path, "Chromium on PATH, or FLEETPROF_CHROMIUM")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=_FLAGS) as browser,
    ):
        yield browser


@contextmanager
def new_page(browser: Browser) -> Iterator[Page]:
    """A page with its own cookies and storage."""
    with browser.new_context(viewport=VIEWPORT) as context:
        page = context.new_page()
        page.set_default_timeout(10_000)
        yield page


@contextmanager
def strict(page: Page, allowed_prefix: str, expected: Sequence[str] = ()) -> Iterator[None]:
    """Fails the test on a console error, a dialog, or a request outside `allowed_prefix`.

    Chromium logs every refused request as an error, so errors with any text in `expected` are allowed.
    """
    problems: list[str] = []

    def on_console(message):
        if message.type == "error" and not any(text in message.text for text in expected):
            problems.append(f"console: {message.text}")

    def on_request(request):
        if not request.url.startswith(allowed_prefix):
            problems.append(f"request: {request.url}")

    def on_dialog(dialog):
        problems.append(f"dialog: {dialog.message}")
        dialog.dismiss()

    def on_exception(error):
        problems.append(f"exception: {error}")

    listeners = {"console": on_console, "request": on_request, "dialog": on_dialog, "pageerror": on_exception}
    for event, listener in listeners.items():
        page.on(event, listener)
    yield
    # A round trip to the browser delivers the events that are still on their way.
    page.evaluate("0")
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    assert problems == [], problems
