"""What an engineer does in the web pages, on real processes."""

import json
import re
import signal
from contextlib import closing

import pytest
from playwright.sync_api import expect
from standardwebhooks import Webhook

from fleetprof.model.options import OPTIONS, Switches
from fleetprof.model.protocol import PROTOCOL
from support.cli import call_cli
from support.receiver import SECRET_PATH, Receiver
from support.routed import TRACE_ID, Routed
from support.service import ADMIN_TOKEN
from support.waiting import wait_for
from support.web import NO_SUCH_PID, click_box, follow, new_label, press, visit

HOSTILE = "<img src=x onerror=alert(1)>"


@pytest.fixture
def label():
    return new_label()


@pytest.fixture
def start(processes, label):
    def start_target(*arguments, **variables):
        return processes.target(*arguments, env={"FLEETPROF_LABELS": label, **variables})

    return start_target


def rows(page, name):
    return page.get_by_role("table", name=name).locator("tbody tr.pickable")


def choose(page, process):
    page.get_by_label(f"Choose pid {process.pid} on alpha").check()


def test_sign_in_profile_zoom_search_and_share(visitor, service, start, label, processes):
    target, page = start("split"), visitor.page
    page.goto(service.url)
    page.get_by_label("Token").fill(ADMIN_TOKEN)
    page.keyboard.press("Enter")
    page.get_by_label("Search processes").fill(f"split {label}")
    expect(rows(page, "Processes")).to_have_text([re.compile(rf"{target.pid}.*split\.py.*\d+%.*MiB")])
    choose(page, target)
    page.get_by_label("Duration").fill("1500ms")
    processes.favour(target.pid)
    press(page, "Profile")

    expect(page.locator(".fp-finding").first).to_contain_text("seventy")
    processes.end(target)
    expect(page.get_by_role("heading", level=1)).to_have_text(f"CPU profile of pid {target.pid} on alpha")
    id = page.url.rpartition("/")[2]
    hot = service.summary(id)["top"][0]
    assert (hot["function"], service.final(id)["duration"]) == ("seventy", 1.5)

    click_box(page, 0.2, 2)
    expect(page.locator(".fp-status")).to_contain_text("Zoomed to seventy")
    page.go_back()
    expect(page.locator(".fp-status")).to_contain_text("in total")
    page.go_forward()
    expect(page.locator(".fp-status")).to_contain_text("Zoomed to seventy")
    page.keyboard.press("/")
    page.keyboard.type("sevent")
    shown = page.locator(".fp-status").inner_text()
    assert float(re.match(r"Matched ([\d.]+)%", shown)[1]) == pytest.approx(
        100 * hot["total_share"], abs=0.06
    )

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    press(page, "Copy link")
    expect(page.get_by_text("Copied the link.")).to_be_visible()
    page.goto(page.evaluate("navigator.clipboard.readText()"))
    expect(page.locator(".fp-status")).to_have_text(shown)

    page.get_by_text("Download", exact=True).click()
    offered = page.locator("a[download]").evaluate_all("links => links.map((link) => link.href)")
    assert len(offered) == 10 and all(page.request.get(url).ok for url in offered)
    with page.expect_download() as download:
        page.get_by_role("link", name="summary").click()
    assert download.value.suggested_filename == f"cpu-{id}.summary.json"
    assert json.loads(download.value.path().read_text())["top"][0] == hot

    service.http.delete(f"/profiles/{id}")
    visitor.expected.append("status of 404")
    page.get_by_text("Download", exact=True).click()
    page.get_by_role("link", name="summary").click()
    expect(page.get_by_role("dialog")).to_contain_text("expired or been deleted")


@pytest.mark.ci
def test_one_choice_reaches_the_answer_and_the_downloads(visitor, service, start, processes):
    pids = [start("split").pid, start("replica", "waits").pid]
    batch = service.capture("batches", kind="wall", duration=2, targets=[{"pid": pid} for pid in pids])
    processes.close()
    page = visitor.enter(f"/batches/{batch['batch_id']}")
    own, scope = page.get_by_role("table", name="Your code"), page.locator(".fp-scope")
    expect(own).to_contain_text("all_reduce")
    page.get_by_role("group", name="Timeline").press("ArrowLeft")
    process = page.get_by_label("Process", exact=True)
    process.select_option(process.locator("option", has_text=f"pid {pids[0]} ").get_attribute("value"))
    expect(scope).to_contain_text(re.compile(rf"Showing only.* UTC · .*pid {pids[0]} "))
    expect(own).not_to_contain_text("all_reduce")
    page.get_by_role("button", name="Show the lines of seventy").click()
    expect(page.locator(".fp-calls h2")).to_have_text("seventy")

    page.get_by_text("Download", exact=True).click()
    with page.expect_download() as download:
        page.get_by_role("link", name="summary").click()
    part = json.loads(download.value.path().read_text())
    assert [each["pid"] for each in part["processes"]] == pids[:1]
    assert f"{part['total']:.2f} s in total" in page.locator(".fp-status").inner_text()
    assert part["total"] < 0.75 * service.summary(batch["batch_id"], "batches")["total"] / 2
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_text("Download", exact=True).click()
    press(page, "Copy as Markdown")
    expect(page.get_by_text("Copied the summary")).to_be_visible()
    copied = page.evaluate("navigator.clipboard.readText()")
    assert f"--between {part['view']['between']} --process alpha:{pids[0]} --lines seventy" in copied
    press(page, "Show everything")
    expect(own).to_contain_text("all_reduce")


def test_a_batch_puts_the_odd_process_on_top(visitor, start, label):
    ranks = [start("replica", "stuck" if rank == 2 else "waits", RANK=rank) for rank in range(4)]
    page = visitor.enter(f"/?q={label}")
    expect(rows(page, "Processes")).to_have_count(4)
    rows(page, "Processes").first.click(position={"x": 70, "y": 10})
    rows(page, "Processes").last.click(position={"x": 70, "y": 10}, modifiers=["Shift"])
    page.get_by_role("radio", name="Memory").check()
    press(page, "Profile")
    expect(page.get_by_role("dialog")).to_contain_text("Capture from 4 processes?")
    press(page, "Go back")
    page.get_by_role("radio", name="Stacks").check()
    press(page, "Options")
    page.get_by_label("Number of dumps").fill("2")
    page.get_by_label("Time between dumps").fill("100ms")
    press(page, "Dump stacks")

    expect(page.locator(".fp-answer")).to_contain_text("rank 2 on alpha is in load_batch")
    expect(page.get_by_role("region", name="Movement")).to_contain_text("haven't moved in 2 dumps")
    expect(page.get_by_role("region", name="Where the ranks' stacks part")).to_contain_text("rank 2 [odd]")
    page.get_by_label("The installed packages that are your own code").fill("acme")
    page.keyboard.press("Enter")
    expect(page.get_by_text("No stack here has code of the package acme")).to_be_visible()
    groups = page.get_by_role("region", name="Groups").locator("summary")
    expect(groups).to_contain_text([re.compile("load_batch.*odd"), "all_reduce"])
    page.get_by_label("Only processes with these labels").fill("rank=2")
    page.keyboard.press("Enter")
    expect(page.get_by_role("region", name="Threads")).not_to_contain_text("all_reduce")
    expect(page.get_by_role("region", name="Threads")).to_contain_text("load_batch")
    assert "label=rank%3D2" in page.url

    follow(page, f"pid {ranks[2].pid} on alpha")
    follow(page, "← Back to the batch")
    press(page, "Open its page")
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Stacks of pid {ranks[2].pid} on alpha")
    follow(page, "← Back to the batch")
    ranks[0].kill()
    ranks[0].wait()
    follow(page, "Run again")
    expect(page.get_by_text("1 of that capture's 4 processes can't be found now")).to_be_visible()
    expect(page.locator(".capture-targets")).to_contain_text("3 processes")
    expect(page.get_by_role("radio", name="Stacks")).to_be_checked()


def test_history_filters_pins_compares_and_deletes(visitor, service, start, label, processes):
    targets = [start("replica"), start("replica", "extra")]
    tags = dict([label.split("=")])
    base, new = (service.submit(pid=target.pid, duration=1, tags=tags) for target in targets)
    batch = service.capture("batches", kind="stacks", targets=[{"pid": t.pid} for t in targets], tags=tags)
    assert [service.final(id)["status"] for id in (base, new)] == ["finished", "finished"]
    processes.close()
    page = visitor.enter(f"/history?tag={label}")
    history = rows(page, "History")
    expect(history).to_contain_text([re.compile("2 processes.*finished"), "finished", "finished"])

    history.nth(2).get_by_role("button", name="Pin").click()
    expect(history.nth(2)).to_contain_text("Pinned")
    assert service.final(base)["pinned"]
    page.get_by_label("Pinned").check()
    expect(history).to_contain_text([f"pid {targets[0].pid}"])
    expect(history).to_have_count(1)
    page.get_by_label("Pinned").uncheck()
    page.get_by_label("Type").select_option("profiles")
    expect(history).to_have_count(4)
    page.get_by_label("Type").select_option("")
    expect(history).to_have_count(3)

    history.nth(1).get_by_role("checkbox").check()
    expect(history.first.get_by_role("checkbox")).to_be_disabled()
    history.nth(2).get_by_role("checkbox").check()
    page.reload()
    follow(page, "Compare")
    expect(page).to_have_url(f"{service.url}/diff?base={base}&new={new}")
    verdict = service.http.get("/diff", params={"base": base, "new": new}).json()
    expect(page.locator(".fp-answer")).to_have_attribute("data-verdict", verdict["verdict"])
    grown = page.get_by_role("row").filter(has_text="recompute_cache").get_by_role("cell").first
    expect(grown).to_have_text(re.compile(r"^\+"))
    expect(page.locator("header.fp-heading")).to_contain_text(
        re.compile(rf"pid {targets[0].pid} on alpha.*replica\.py.*UTC.*pid {targets[1].pid} on alpha")
    )
    expect(page.locator("header.fp-heading")).not_to_contain_text(base[:8])
    follow(page, "Swap")
    expect(grown).to_have_text(re.compile(r"^[-−]"))

    follow(page, "New")
    press(page, "Delete")
    expect(page.get_by_role("dialog")).to_contain_text("Delete this pinned profile?")
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(page).to_have_url(f"{service.url}/history?tag={label.replace('=', '%3D')}")
    assert service.http.get(f"/profiles/{base}").status_code == 404

    visitor.expected.append("status of 404")
    page.goto(f"{service.url}/profiles/{batch['batch_id']}")
    expect(page).to_have_url(batch["web_url"])
    page.goto(f"{service.url}/profiles/{base}")
    expect(page.get_by_role("alert")).to_contain_text("expired or been deleted")


@pytest.mark.long
def test_a_long_history_is_read_page_by_page_in_order(visitor, service, label):
    key, value = label.split("=")
    asked, target = {"kind": "stacks", "tags": {key: value}}, {"node_id": "alpha", "pid": NO_SUCH_PID}
    paths = [
        f"./batches/{service.submit('batches', targets=[target], **asked)}"
        if number % 20 == 0
        else f"./profiles/{service.submit(**target, **asked)}"
        for number in range(56)
    ]
    page = visitor.enter(f"/history?tag={label}")
    expect(rows(page, "History")).to_have_count(50)
    press(page, "Show more")
    expect(rows(page, "History")).to_have_count(56)
    shown = page.locator("a[data-row]").evaluate_all("links => links.map((a) => a.getAttribute('href'))")
    assert shown == paths[::-1]
    expect(page.get_by_role("button", name="Show more")).to_be_hidden()

    rows(page, "History").last.scroll_into_view_if_needed()
    scrolled = page.evaluate("scrollY")
    page.locator("a[data-row]").last.press("Enter")
    expect(page.get_by_role("heading", name="Details")).to_be_visible()
    page.go_back()
    expect(rows(page, "History").last).to_be_in_viewport()
    assert page.evaluate("scrollY") == scrolled > 0


def test_names_from_targets_stay_text(visitor, service, processes, label):
    target = processes.target("hostile", HOSTILE, env={"FLEETPROF_LABELS": f"{label},note={HOSTILE}"})
    page = visitor.enter(f"/?q={label}")

    def shows_as_text(selector):
        expect(page.locator(selector).filter(has_text=HOSTILE).first).to_be_visible()
        assert page.locator("main img").count() == 0

    shows_as_text(".command")
    page.get_by_role("button", name=f"note={HOSTILE}").click()
    choose(page, target)
    press(page, "Options")
    page.get_by_label("Tags").fill(f"{label}, why=<b>bold</b>")
    # A finding needs 20 samples, also on a crowded machine.
    page.get_by_label("Duration").fill("2")
    page.keyboard.press("Enter")
    for selector in (".fp-functions .fp-name", ".fp-finding", ".fp-calls", ".facts .code", ".facts .chip"):
        shows_as_text(selector)
    processes.end(target)
    page.goto(f"{service.url}/history?tag={label}")
    shows_as_text(".command")
    expect(page.get_by_role("button", name="why=<b>bold</b>")).to_be_visible()

    visitor.expected.append("TrustedHTML")
    refusal = page.evaluate("() => { try { document.body.innerHTML = '<p>' } catch (e) { return e.name } }")
    assert refusal == "TypeError"


@pytest.mark.long
def test_the_keyboard_is_enough_and_stopping_keeps_the_samples(visitor, service, start, label):
    page = visitor.enter("/history")
    target = start("replica", "paced")
    page.keyboard.type("gf")
    expect(page.get_by_role("table", name="Processes")).to_be_visible()
    page.keyboard.type(f"/{label}")
    page.get_by_label("Duration").fill("5m")
    page.get_by_label("Search processes").press("ArrowDown")
    page.keyboard.press("Space")
    page.keyboard.press("Enter")
    expect(page.get_by_text(re.compile("Capturing: about [1-9].* of 5 min"))).to_be_visible()
    page.get_by_role("button", name="Stop and keep the result").press("Enter")
    expect(page.locator(".facts")).to_contain_text("cancelled")
    record = service.final(page.url.rpartition("/")[2])
    assert (record["status"], record["pid"]) == ("cancelled", target.pid)
    # On a loaded machine it can be stopped before its first sample.
    expect(page.locator(".fp-graph" if record["has_result"] else ".empty")).to_be_visible()


@pytest.mark.ci
def test_the_fleet_is_a_tree_that_can_be_searched_and_sorted(visitor, start, label):
    parent, busy = start("family", "fork", RANK=1), start("split", RANK=10)
    page = visitor.enter(f"/?q={label}")
    listed = rows(page, "Processes")
    expect(listed).to_have_count(3)
    expect(listed.filter(has=page.locator(".child")).locator(".pid")).to_have_text(parent.ready.split()[-1:])
    press(page, "CPU")
    expect(listed.first.locator(".pid")).to_have_text(str(busy.pid))
    choose(page, busy)
    # It must stay in the list, but needn't use a core any longer.
    busy.send_signal(signal.SIGSTOP)
    for search, found in (("rank=1", 2), ("rank=1*", 3), ("NODE=al*a family.py", 2), ("rank=2", 0)):
        page.get_by_label("Search processes").fill(f"{label} {search}")
        expect(listed).to_have_count(found)
    expect(page.get_by_text("No process matches")).to_be_visible()
    expect(page.locator(".capture-targets")).to_contain_text("(1 hidden by the search)")

    visitor.expected.append("status of 422")
    page.get_by_label("Duration").fill("soon")
    press(page, "Profile")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("“Duration”.*a duration like.*'soon'"))
    page.get_by_label("Duration").fill("2h")
    press(page, "Profile")
    expect(page.get_by_role("alert")).to_contain_text(re.compile("“Duration”.*600"))
    expect(page.get_by_label("Duration")).to_have_attribute("aria-invalid", "true")

    page.get_by_label("Search processes").fill(f"{label} pid={parent.pid}")
    page.get_by_role("radio", name="Stacks").check()
    page.get_by_label(f"Choose pid {parent.pid} on alpha").press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Stacks of pid {parent.pid} on alpha")


@pytest.mark.ci
def test_a_lost_reply_makes_no_second_capture_and_a_failure_shows_its_remedy(visitor, service, start, label):
    target = start("sleeper")
    page = visitor.enter(f"/?q={label}")
    choose(page, target)
    press(page, "Options")
    page.get_by_label("Tags").fill(label)

    def lose_the_reply(route):
        target.kill()
        target.wait()
        route.fetch()
        route.abort()

    visitor.expected.append("ERR_FAILED")
    page.route("**/api/v1/profiles", lose_the_reply, times=1)
    press(page, "Profile")
    expect(page).to_have_url(re.compile("/profiles/"))
    (submitted,) = service.http.get("/profiles", params={"tag": label}).json()["items"]
    error = service.final(submitted["profiling_id"])["error"]
    expect(page.get_by_role("alert")).to_contain_text(error["remedy"].replace("`", ""))
    press(page, "Check permissions")
    expect(page.get_by_role("dialog")).to_contain_text("can't be profiled")


@pytest.mark.parametrize(
    "condition",
    [
        "rss_growth",
        *(pytest.param(each, marks=pytest.mark.long) for each in ("cpu", "memory_limit", "interval")),
    ],
)
def test_rules_are_made_switched_and_deleted(visitor, service, label, condition):
    name, page = label.replace("=", "-"), visitor.enter("/rules")
    press(page, "New rule")
    page.get_by_label("Name").fill(name)
    page.get_by_label("When").select_option(condition)
    visitor.expected.append("status of 422")
    press(page, "Add the rule")
    expect(page.get_by_role("alert")).to_contain_text("give “Command contains”, “Labels” or “Nodes”")
    page.get_by_label("Labels").fill(label)
    press(page, "New rule")
    expect(page.get_by_label("Name")).to_have_value(name)
    try:
        press(page, "Add the rule")
        card = page.locator(".rules section").filter(has_text=name)
        expect(card).to_contain_text(label)
        rule = service.http.get(f"/rules/{name}").json()
        assert rule["condition"]["type"] == condition
        expect(card).to_contain_text(rule["description"])
        press(card, "Turn off")
        expect(card.get_by_role("button", name="Turn on")).to_be_focused()
        assert not service.http.get(f"/rules/{name}").json()["enabled"]
        press(card, "Delete")
        press(page.get_by_role("dialog"), "Delete")
        expect(card).to_have_count(0)
    finally:
        service.http.delete(f"/rules/{name}")


@pytest.mark.parametrize(
    "every_page", [pytest.param(False, marks=pytest.mark.ci), pytest.param(True, marks=pytest.mark.long)]
)
def test_pages_fit_a_phone_and_follow_the_theme(visitor, service, start, label, every_page):
    targets = [{"pid": start("sleeper", "x" * 300).pid}, {"pid": NO_SUCH_PID}]
    batch = service.capture("batches", kind="stacks", targets=targets, tags={"long": "y" * 250})["batch_id"]
    visitor.page.set_viewport_size({"width": 360, "height": 700})
    other_pages = {
        "/history": ".pickable",
        "/rules": ".rules > *",
        "/health?part=agent:alpha": ".statistics",
        f"/diff?base={batch}&new={batch}": "canvas",
    }
    ready = {
        f"/?q={label}": ".pickable",
        **(other_pages if every_page else {}),
        f"/batches/{batch}": "canvas",
    }
    for path, selector in ready.items():
        page = visitor.enter(path)
        expect(page.locator(selector).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 360, path
        clipped = "cards => cards.filter((card) => card.scrollWidth > card.clientWidth).length"
        assert page.locator(".listing").evaluate_all(clipped) == 0, path
        heights = "buttons => buttons.map((button) => button.offsetHeight)"
        assert (
            min(page.locator(":is(.actions, .filters) button:visible").evaluate_all(heights), default=44)
            >= 44
        )

    corner = "(canvas) => [...canvas.getContext('2d').getImageData(2, 2, 1, 1).data].slice(0, 3)"
    assert min(page.locator("canvas").evaluate(corner)) > 128
    page.locator(".account summary").click()
    press(page, "Dark")
    assert max(page.locator("canvas").evaluate(corner)) < 128
    page.reload()
    expect(page.locator("html")).to_have_css("color-scheme", "dark")


@pytest.mark.long
def test_an_empty_or_failing_service_says_what_to_do(browser, own_service):
    service = own_service.start(worker=False, agent=False)
    with visit(browser, service) as visitor:
        page = visitor.enter()
        expect(page.locator(".empty")).to_contain_text(f"fleetprof-agent --url {service.url} --token")
        for name, advice in (("History", "Nothing has been captured yet"), ("Rules", "No rules yet")):
            follow(page, name)
            expect(page.locator(".empty")).to_contain_text(advice)

        # Nothing connects to this node, because there is no worker.
        node = {"protocol": PROTOCOL, "instance": "one", "secret": "secret", "port": service.port}
        with service.http_as("test-agent-token") as agent:
            agent.put("/nodes/beta", json=node).raise_for_status()
        id = service.submit(pid=1, node_id="beta")
        follow(page, "Health")
        expect(page.locator(".problem").filter(has_text="no_worker")).to_be_visible()
        page.locator(".opener").first.click()
        expect(page.locator(".statistics")).to_contain_text("Last seen")

        page.goto(f"{service.url}/profiles/{id}")
        expect(page.get_by_text("Queued: waiting for a worker")).to_be_visible()
        visitor.expected.append("ERR_CONNECTION_REFUSED")
        page.route("**/api/v1/**", lambda route: route.abort("connectionrefused"))
        expect(page.get_by_text("The capture is not lost")).to_be_visible()
        page.unroute("**/api/v1/**")
        expect(page.locator(".problem").filter(has_text="no_worker")).to_be_visible()
        press(page, "Cancel")
        expect(page.get_by_text("It was cancelled before it had a result")).to_be_visible()

        service.http.put("/captures", json={"enabled": False}).raise_for_status()
        page.reload()
        expect(page.get_by_text("New captures are switched off")).to_be_visible()
        expect(page.get_by_role("button", name="Pin")).to_be_visible()
        expect(page.get_by_role("link", name="Run again")).to_have_count(0)


@pytest.mark.ci
def test_the_form_offers_each_kinds_options_and_run_again_keeps_them(visitor, service, start, label):
    target = start("sleeper")
    page = visitor.enter(f"/?q={label}")
    choose(page, target)
    press(page, "Options")
    for kind in ("memory", "cpu", "stacks"):
        page.locator(f"[name=kind][value={kind}]").check()
        offered = [OPTIONS[name].label for name in Switches.model_fields if kind in OPTIONS[name].kinds]
        expect(page.locator(".capture-options .option:visible")).to_have_text(offered)
        expect(page.get_by_label(OPTIONS["rate"].label)).to_be_visible(visible=kind == "cpu")
        expect(page.get_by_label("Duration")).to_be_visible(visible=kind != "stacks")

    for sampling in ("pausing", "auto"):
        page.get_by_label(OPTIONS["sampling"].label).select_option(sampling)
        expect(page.get_by_text("These options pause the process")).to_be_visible(
            visible=sampling == "pausing"
        )

    page.get_by_label(OPTIONS["locals"].label).check()
    press(page, "Dump stacks")
    expect(page.locator(".facts")).to_contain_text("Stacks, locals")
    follow(page, "Run again")
    expect(page.locator(".capture-options .option:has(:checked)")).to_have_text([OPTIONS["locals"].label])


@pytest.mark.long
def test_an_alert_rule_is_made_with_its_destination(visitor, service, label):
    name, page = label.replace("=", "-"), visitor.enter("/rules")
    with Receiver() as receiver, service.client() as client:
        try:
            press(page, "New destination")
            page.get_by_label("Name").fill(name)
            page.get_by_label("URL").fill(receiver.url)
            page.get_by_label("Format").select_option("webhook")
            press(page, "Add the destination")
            secret = page.get_by_text("whsec_").inner_text()
            press(page, "I have copied it")
            press(page.locator(".destinations section").filter(has_text=name), "Send a test")
            request = receiver.wait()
            assert Webhook(secret).verify(request.body, request.headers)["type"] == "destination.test"
            assert secret not in page.content() and SECRET_PATH not in page.content()

            press(page, "New rule")
            page.get_by_label("Name").fill(name)
            page.get_by_label("When").select_option("alert")
            page.get_by_label("Alert's labels").fill(f"alertname={name}")
            page.get_by_label("Notify").select_option(name)
            press(page, "Add the rule")
            card = page.locator(".rules section").filter(has_text=f"an alert with alertname={name}")
            expect(card).to_contain_text(f"Notifies{name}")
            client.send_alert({"alertname": name, "pod": "<b>gone</b>"})
            wait_for(lambda: service.http.get(f"/rules/{name}").json()["state"]["problem"], "the alert")
            page.reload()
            expect(card).to_contain_text("(pod=<b>gone</b>) started no capture")
        finally:
            for collection in ("rules", "destinations"):
                service.http.delete(f"/{collection}/{name}")


@pytest.mark.ci
def test_a_wait_for_another_member_is_named_everywhere(visitor, service, start, label):
    server = start("supplier")
    client, peer = start("supplier", server.ready, no_proxy="*"), f"127.0.0.1:{server.ready}"
    selector = {"labels": dict([label.split("=")])}
    named = f"{peer}, which is pid {server.pid} on alpha of this capture"

    def both_wait():
        id = service.capture("batches", kind="stacks", selector=selector)["batch_id"]
        return all(each["wait"] for each in service.summary(id, "batches")["threads"])

    wait_for(both_wait, "the request")
    wall = service.capture("batches", kind="wall", duration=0.5, selector=selector)["batch_id"]
    waits = {each["peer"]: each for each in service.summary(wall, "batches")["waits"]}

    assert [member["pid"] for member in waits[peer]["members"]] == [server.pid]
    assert waits[peer]["caller"]["function"] == "quote"
    opening = call_cli(service, "stacks", "--label", label).stdout.splitlines()[:3]
    assert any(f"pid {client.pid}" in line and named in line and "look_up_price" in line for line in opening)
    page = visitor.enter(f"/batches/{wall}")
    expect(page.get_by_role("table", name="Waits")).to_contain_text(named)


def test_requests_lead_and_narrow_on_the_page_and_in_the_terminal(visitor, service, processes, tmp_path):
    orders, users = "GET /orders/{id}", "GET /users/{id}"
    with closing(Routed(processes, "gthread-plain", tmp_path)) as site:
        for route in ("orders", "orders", "users"):
            site.send(f"/{route}/hang")

        def all_hang():
            id = service.capture(kind="stacks", pid=site.pid)["profiling_id"]
            return sum("routed.py" in each["place"] for each in service.summary(id)["in_flight"]) == 3 and id

        dump = wait_for(all_hang, "the requests")
        wall = service.capture("batches", kind="wall", duration=0.5, targets=[{"pid": site.pid}])["batch_id"]

    assert f"`{orders}` has 67% of the thread time in requests" in call_cli(service, "show", wall).stdout
    narrowed = call_cli(service, "get", wall, "--request", users, "--format", "collapsed").stdout
    assert ("users_work" in narrowed, "orders_work" in narrowed) == (True, False)
    page = visitor.enter(f"/batches/{wall}")
    page.get_by_role("table", name="Requests").get_by_role("button", name=users).click()
    expect(page.get_by_label("Request", exact=True)).to_have_value(users)
    expect(page.get_by_role("table", name="Requests")).not_to_contain_text(orders)
    expect(page.get_by_role("table", name="Functions")).not_to_contain_text("orders_work")
    page = visitor.enter(f"/profiles/{dump}")
    expect(page.get_by_role("region", name="Requests in flight")).to_contain_text(TRACE_ID)
