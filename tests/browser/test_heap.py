"""A heap census in the web pages."""

import signal

import pytest
from playwright.sync_api import expect

from support.processes import read_line
from support.web import new_label, press

pytestmark = pytest.mark.long


def test_a_census_shows_its_progress_its_holders_and_a_diff(visitor, service, processes):
    label = new_label()
    target = processes.target("heap_states", "growing", env={"FLEETPROF_LABELS": label})
    base = service.capture(kind="heap", pid=target.pid)["profiling_id"]
    for _ in range(20):
        target.send_signal(signal.SIGUSR1)
        read_line(target)
    page = visitor.enter()
    page.get_by_label("Search processes").fill(label)
    page.get_by_label(f"Choose pid {target.pid} on alpha").check()
    page.get_by_role("radiogroup", name="Kind").get_by_text("Heap").click()
    expect(page.get_by_label("Duration")).to_be_hidden()
    press(page, "Take a census")

    expect(page.locator(".progress-text")).to_contain_text("objects")
    expect(page.locator(".fp-finding").first).to_contain_text("__main__.KEPT, a list of 400,000 entries")
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Heap census of pid {target.pid} on alpha")
    expect(page.get_by_role("table", name="Types").locator("tbody tr").first).to_contain_text("bytes")
    page.get_by_role("table", name="Holders").get_by_role("button", name="__main__.KEPT").click()
    expect(page.get_by_role("list", name="Holds")).to_contain_text("__main__.KEPT[*]: bytes")

    page.goto(f"{service.url}/diff?base={base}&new={page.url.partition('?')[0].rpartition('/')[2]}")
    expect(page.get_by_role("table", name="Holders")).to_contain_text("__main__.KEPT")
