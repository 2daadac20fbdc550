"""Real Chromium for tests, and pages that fail their test on errors and stray requests."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from playwright.sync_api import Browser, Page, sync_playwright

from support.processes import require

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
    path = os.environ.get("FLEETPROF_CHROMIUM") or shutil.which("chromium")
    require(path, "Chromium on PATH, or FLEETPROF_CHROMIUM")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=_FLAGS) as browser,
    ):
        yield browser


@contextmanager
def strict_page(browser: Browser, allowed_prefix: str, expected: Sequence[str] = ()) -> Iterator[Page]:
    """A page that fails its test on a console error, a dialog, or a request outside `allowed_prefix`.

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

    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        page = context.new_page()
        page.set_default_timeout(10_000)
        page.on("console", on_console)
        page.on("request", on_request)
        page.on("dialog", on_dialog)
        page.on("pageerror", lambda error: problems.append(f"exception: {error}"))
        yield page
    assert problems == [], problems
