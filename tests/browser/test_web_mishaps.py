"""The web pages when processes exit, nodes refuse or go silent, and the service is down."""

import re
import signal
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect

from fleetprof.profile.findings.next_steps import NextSteps
from fleetprof.profile.model import ProfiledProcess
from support.waiting import wait_for
from support.web import NO_SUCH_PID, follow, new_label, press, visit

pytestmark = pytest.mark.long


@pytest.fixture
def label():
    return new_label()


def rows(page, name):
    return page.get_by_role("table", name=name).locator("tbody tr:not(.node)")


def choose(page, process, node="alpha"):
    page.get_by_label(f"Choose pid {process.pid} on {node}").check()


def ask_to_delete(page):
    press(page, "Delete")
    return page.get_by_role("dialog")


def test_a_batch_over_three_nodes_names_the_one_that_goes_silent(browser, own_service, processes, label):
    service = own_service.start(agent=False)
    nodes = ("alpha", "beta", "gamma")
    for rank, node in enumerate(nodes):
        processes.target("replica", "waits", f"on-{node}", env={"FLEETPROF_LABELS": label, "RANK": rank})
        service.start_agent(node, "--allow-command", f"*on-{node}")
    with visit(browser, service) as visitor:
        page = visitor.enter(f"/?q={label}")
        expect(rows(page, "Processes")).to_have_count(3)
        page.get_by_label("Choose every matching process", exact=True).check()
        page.get_by_role("radio", name="Wall").check()
        page.get_by_label("Duration").fill("4s")
        press(page, "Profile")
        expect(page.get_by_text("3 running").first).to_be_visible()
        service.agents["gamma"].send_signal(signal.SIGSTOP)
        try:
            expect(page.locator("header .fp-warning")).to_contain_text(
                "No result from rank 2 on gamma", timeout=180_000
            )
            expect(rows(page, "Members")).to_contain_text(
                ["finished", "finished", re.compile("failed.*on gamma.*on-gamma.*rank=2")]
            )
            expect(page.locator("canvas")).to_be_visible()
            follow(page, "History")
            page.get_by_label("Status").select_option("finished")
            expect(page.get_by_text("Nothing matches")).to_be_visible()
            page.get_by_label("Status").select_option("incomplete")
            expect(rows(page, "History")).to_have_text(
                [re.compile("3 processes.*on alpha, beta, gamma.*training-rank.*replica.py.*incomplete")]
            )
            follow(page, "Fleet")
            expect(page.locator("tr.node").filter(has_text="gamma")).to_contain_text("silent, last seen")
        finally:
            service.agents["gamma"].send_signal(signal.SIGCONT)


def test_members_that_exit_are_named_and_deleting_says_what_it_does(visitor, service, processes, label):
    gone, killed, _ = (
        processes.target("replica", "waits", env={"FLEETPROF_LABELS": label, "RANK": rank})
        for rank in range(3)
    )
    page = visitor.enter(f"/?q={label}")
    expect(rows(page, "Processes")).to_have_count(3)
    page.get_by_label("Choose every matching process", exact=True).check()
    page.get_by_role("radio", name="Wall").check()
    page.get_by_label("Duration").fill("5s")
    page.route("**/api/v1/batches", lambda route: (processes.end(gone), route.continue_()), times=1)
    press(page, "Profile")
    expect(page.get_by_role("progressbar")).to_be_visible()
    service.wait_for_samples(killed.pid)
    processes.end(killed)
    expect(page.locator("header .fp-warning")).to_contain_text(
        ["Exited during the capture: rank 1 on alpha", "No result from rank 0 on alpha"]
    )
    expect(rows(page, "Members")).to_contain_text(
        [re.compile("failed.*replica.py.*rank=0"), "exited early", "finished"]
    )

    batch_url = page.url
    press(page, "Pin")
    expect(page.locator(".facts")).to_contain_text("never: it is pinned")
    follow(page, f"pid {killed.pid} on alpha")
    expect(page.locator(".facts")).to_contain_text("never: its batch is pinned")
    expect(ask_to_delete(page)).to_contain_text("a member of a pinned batch")
    press(page.get_by_role("dialog"), "Delete")
    expect(page).to_have_url(re.compile("/history"))
    page.goto(batch_url)
    expect(page.locator("header .fp-warning").last).to_contain_text("1 deleted member")
    rows(page, "Members").last.get_by_role("link").click()
    press(page, "Pin")
    expect(page.locator(".facts")).to_contain_text("never: it is pinned")
    member_url = page.url
    follow(page, "← Back to the batch")
    expect(page.get_by_role("table", name="Members")).to_be_visible()
    expect(ask_to_delete(page)).to_contain_text("except for 1 pinned member")
    press(page.get_by_role("dialog"), "Delete")
    expect(page).to_have_url(re.compile("/history"))
    page.goto(member_url)
    expect(page.locator("canvas")).to_be_visible()
    expect(page.get_by_text("Back to the batch")).to_have_count(0)


def test_enter_works_after_the_chosen_process_has_exited(visitor, processes, label):
    first, second = (processes.target("sleeper", env={"FLEETPROF_LABELS": label}) for _ in range(2))
    page = visitor.enter(f"/?q={label}")
    choose(page, first)
    page.get_by_role("radio", name="Stacks").check()
    processes.end(first)
    press(page, "Refresh")
    expect(rows(page, "Processes")).to_have_count(1)
    page.get_by_label(f"Choose pid {second.pid} on alpha").press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Stacks of pid {second.pid} on alpha")


def test_a_long_poll_does_not_set_the_clock(visitor, service, processes):
    id = service.submit(kind="wall", pid=processes.target("sleeper").pid, duration=60)
    offset = visitor.enter("/recorders").evaluate(
        """async (id) => {
          const { get, serverNow } = await import("./static/lib/api.js");
          await get(`profiles/${id}`, { wait: 5 });
          return serverNow() - Date.now();
        }""",
        id,
    )
    service.http.post(f"/profiles/{id}/cancel")
    assert offset == 0


def test_advice_is_a_button_and_hiding_idle_threads_keeps_the_view(visitor, service, processes):
    pid = processes.target("replica", "waits").pid
    page = visitor.enter(f"/profiles/{service.capture(pid=pid, duration=1)['profiling_id']}")
    page.get_by_role("link", name=f"Next: Stacks of pid {pid}").click()
    expect(page.get_by_role("radio", name="Stacks")).to_be_checked()
    expect(page.locator(".capture-targets")).to_contain_text(f"pid {pid} on alpha")
    press(page, "Dump stacks")
    page.get_by_label("Search", exact=True).fill("all_reduce")
    press(page, "Inverted")
    with page.expect_response(re.compile("fold_idle=true")):
        page.get_by_label("Hide threads that wait for work").check()
    expect(page.get_by_label("Search", exact=True)).to_have_value("all_reduce")
    expect(page.get_by_role("button", name="Inverted")).to_have_attribute("aria-pressed", "true")
    assert "search=all_reduce" in page.url


def test_a_suggested_capture_keeps_its_options(visitor, service, processes):
    pid = processes.target("sleeper").pid
    record = service.capture(kind="stacks", pid=pid)
    step = NextSteps().capture(
        "memory", ProfiledProcess(node_id="alpha", pid=pid), leaks=True, trace_python_allocators=True
    )
    page = visitor.enter("/?" + urlencode({"again": record["profiling_id"], "next": step.model_dump_json()}))
    expect(page.get_by_role("radio", name="Memory")).to_be_checked()
    expect(page.locator(".capture-options .option:has(:checked)")).to_have_text(
        ["Only what is not freed", "Small objects too (slower)"]
    )


def test_the_history_keeps_updating_and_keeps_a_filters_error(visitor, service, label):
    failing = {"kind": "stacks", "pid": NO_SUCH_PID, "tags": dict([label.split("=")])}
    oldest, *_ = [service.submit(**failing) for _ in range(51)]
    visitor.page.clock.install()
    visitor.page.set_viewport_size({"width": 360, "height": 700})
    page = visitor.enter(f"/history?tag={label}")
    press(page, "Show more")
    page.mouse.move(0, 0)
    expect(rows(page, "History")).to_have_count(51)
    service.http.put(f"/profiles/{oldest}/pin")
    press(rows(page, "History").last, "Pinned")

    page.get_by_label("Tag: key=value").fill("nonsense")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("is not KEY=VALUE")
    page.clock.run_for(30_000)
    expect(page.get_by_role("alert")).to_contain_text("is not KEY=VALUE")


def test_forms_say_what_the_agent_refuses_and_mark_wrong_fields(browser, own_service, processes, label):
    service = own_service.start(agent=False)
    service.start_agent("alpha")
    target = processes.target("sleeper", env={"FLEETPROF_LABELS": label})
    with visit(browser, service) as visitor:
        page = visitor.enter(f"/?q={label}")
        choose(page, target)
        page.get_by_role("radio", name="Stacks").check()
        press(page, "Options")
        expect(page.get_by_label("Local variables")).to_be_disabled()
        page.get_by_role("radio", name="Memory").check()
        expect(page.get_by_role("button", name="Profile", exact=True)).to_be_disabled()
        press(page, "Check permissions")
        expect(page.get_by_role("dialog")).to_contain_text(re.compile("profiled this way.*--allow-memory"))
        press(page, "Close")

        follow(page, "Rules")
        press(page, "New rule")
        page.get_by_label("Name").fill("hot")
        page.get_by_label("Nodes").fill("*")
        page.get_by_label("Capture").select_option("memory")
        expect(page.locator(".caution")).to_contain_text("--allow-memory")
        page.get_by_label("Above (cores)").fill("0")
        for name in ("For", "Cooldown"):
            page.get_by_role("textbox", name=name, exact=True).fill("1h30m")
        visitor.expected.append("status of 422")
        press(page, "Add the rule")
        expect(page.get_by_role("alert")).to_have_text(
            "“Above (cores)”: should be greater than 0.invalid_request"
        )
        expect(page.locator("[aria-invalid]")).to_be_focused()
        page.keyboard.type("4")
        press(page, "Add the rule")
        expect(page.locator(".rules .problem")).to_contain_text("Memory profiles are off on node alpha")
        press(page, "New rule")
        page.get_by_label("Name").fill("hot")
        page.get_by_label("Nodes").fill("*")
        press(page, "Add the rule")
        expect(page.get_by_role("alert")).to_contain_text(re.compile(r"“Name”: .*or edit that rule\.invalid"))


def test_rules_and_health_do_not_show_what_is_no_longer_true(browser, own_service, processes, label):
    service = own_service.start()
    processes.target("sleeper", env={"FLEETPROF_LABELS": label})
    rule = {
        "name": "often",
        "selector": {"labels": dict([label.split("=")])},
        "condition": {"type": "interval", "every": 3},
        "capture": {"kind": "stacks"},
    }
    service.http.post("/rules", json=rule).raise_for_status()
    wait_for(lambda: service.http.get("/rules/often").json()["state"]["last_firing"], "a firing")
    with visit(browser, service) as visitor:
        page = visitor.enter("/rules")
        expect(page.locator(".rules .facts a")).to_have_count(1)
        service.http.put("/captures", json={"enabled": False}).raise_for_status()
        expect(page.locator(".rules")).to_contain_text("when captures are switched on again")
        for batch in service.http.get("/batches").json()["items"]:
            service.http.delete(f"/batches/{batch['batch_id']}")
        expect(page.locator(".rules")).to_contain_text("its capture is gone")
        expect(page.locator(".rules .facts a")).to_have_count(0)

        follow(page, "Health")
        expect(page.locator(".tiles")).to_be_visible()
        visitor.expected.append("net::ERR_")
        service.processes.end(service.api)
        expect(page.locator(".page-head .status")).to_have_text("No answer")
        service.start_api()
        expect(page.locator(".page-head .status")).to_contain_text("problem")


def test_what_has_stopped_is_named(browser, own_service):
    service = own_service.start()
    (worker,) = wait_for(lambda: service.http.get("/workers").json()["items"], "a worker")
    for part in (service.worker, service.agents["alpha"]):
        part.terminate()
        part.wait(60)
    named = f"{worker['id'][:8]} (pid {worker['pid']} on {worker['host']}) was stopped by SIGTERM"
    assert named in " ".join(service.cli("health").stdout.split())
    assert service.http.get("/workers").json()["items"] == []
    assert worker["id"] in service.cli("workers", "--status", "stopped").stdout
    assert "The agent of node alpha was stopped" in service.cli("ps").stderr
    recorder = service.http.post("/recorders", json={"name": "web", "selector": {"match": "web"}}).json()
    assert "The agent of node alpha was stopped" in recorder["state"]["problem"]["detail"]
    with visit(browser, service) as visitor:
        page = visitor.enter()
        expect(page.locator(".empty h2")).to_have_text("The agent is down")
        follow(page, "Open Health")
        expect(page.locator(".problem")).to_contain_text([named, "The agent of node alpha was stopped"])
        expect(rows(page, "Workers")).to_contain_text(re.compile(f"pid {worker['pid']}stopped"))


def test_a_batch_whose_members_all_exited_says_so(visitor, service, processes, label):
    targets = [processes.target("sleeper") for _ in range(2)]
    pids, tags = [{"pid": each.pid} for each in targets], dict([label.split("=")])
    id = service.submit("batches", kind="wall", duration=60, targets=pids, tags=tags)
    for target in targets:
        service.wait_for_samples(target.pid)
        processes.end(target)
    batch = service.final(id, "batches")
    assert (batch["status"], batch["exited"]) == ("finished", 2)
    assert re.search("exited .* 2 of 2 exited", service.cli("list", "--batches", "--tag", label).stdout)
    page = visitor.enter(f"/history?tag={label}")
    expect(rows(page, "History").locator(".status")).to_have_text("all exited")


def test_members_are_in_order_past_the_first_page(visitor, service):
    places = [(f"web-{node}", pid) for node in (2, 10) for pid in range(80, 140)]
    targets = [{"node_id": node, "pid": pid} for node, pid in reversed(places)]
    id = service.capture("batches", kind="stacks", targets=targets)["batch_id"]
    listed = service.cli("list", "--batch", id, "--limit", 70)
    assert re.findall(r"web-\d+:\d+ ", listed.stdout) == [f"{node}:{pid} " for node, pid in places[:70]]
    assert "70 of 120" in listed.stderr
    page = visitor.enter(f"/batches/{id}")
    for shown, left in ((50, 70), (100, 20)):
        expect(page.locator(".listing-head")).to_contain_text(f"{shown} of 120")
        press(page, f"Show more ({left} left)")
    expect(rows(page, "Members").get_by_role("link")).to_have_text(
        [f"pid {pid} on {node}" for node, pid in places]
    )
