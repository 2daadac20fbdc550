"""The forms of rules, recorders and destinations: their defaults, their errors, and editing in place."""

from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from fleetprof.model.rules import CONDITIONS
from support.receiver import SECRET_PATH, Receiver
from support.web import follow, new_label, press

PHONE = {"width": 360, "height": 700}
RETYPE = """boxes => boxes.forEach((box) => {
    box.value ||= box.placeholder;
    box.dispatchEvent(new Event("input", {bubbles: true}));
})"""


@pytest.fixture
def name(service):
    unique = new_label().replace("=", "-")
    yield unique
    for collection in ("rules", "recorders", "destinations"):
        for suffix in ("", "-b"):
            service.http.delete(f"/{collection}/{unique}{suffix}")


def box(page, label):
    return page.get_by_role("textbox", name=label, exact=True)


def edit(page, name, within=".rules"):
    press(
        page.locator(f"{within} > section").filter(has=page.get_by_role("heading", name=name, exact=True)),
        "Edit",
    )
    return page.locator(f"{within} form")


def save(form):
    press(form, "Save")
    expect(form).to_have_count(0)


def stored(service, path):
    shown = service.http.get(path).raise_for_status().json()
    return {key: value for key, value in shown.items() if key not in ("state", "updated_at", "description")}


@pytest.mark.ci
def test_a_rule_takes_the_apis_defaults_and_an_edit_loses_nothing(visitor, service, name):
    selector = {"match": f"{name} ", "labels": {"team": "a, b=c"}, "nodes": []}
    hourly = {
        "name": name,
        "selector": selector,
        "condition": {"type": "interval", "every": "1h", "sample": 2},
        "capture": {"kind": "wall", "rate": 37, "subprocesses": True, "tags": {"why": "test"}},
        "keep": 4,
    }
    service.http.post("/rules", json=hourly).raise_for_status()
    visitor.page.set_viewport_size(PHONE)
    page = visitor.enter("/rules")
    form = edit(page, name)
    assert page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]
    service.http.patch(f"/rules/{name}", json={"enabled": False}).raise_for_status()
    before = stored(service, f"/rules/{name}")
    box(form, "Nodes").fill("web-*")
    box(form, "Every").fill("400d")
    visitor.expected.append("status of 422")
    press(form, "Save")
    expect(form.get_by_role("alert")).to_contain_text("“Every”: should be at most 366 d (31622400 s).")
    box(form, "Every").fill("1m")
    save(form)
    assert stored(service, f"/rules/{name}") == {
        **before,
        "selector": {**selector, "nodes": ["web-*"]},
        "condition": {"type": "interval", "every": 60, "jitter": 6, "sample": 2},
        "max_per_hour": 61,
    }

    service.http.delete(f"/rules/{name}")
    press(page, "New rule")
    when, kind = page.get_by_label("When"), page.get_by_label("Capture")
    for condition, expected in (
        ("stall", "stacks"),
        ("rss_growth", "heap"),
        ("cpu", "cpu"),
        ("stall", "stacks"),
    ):
        when.select_option(condition)
        expect(kind).to_have_value(expected)
    box(page, "Name").fill(name)
    box(page, "Command contains").fill(name)
    press(page, "Add the rule")
    expect(page.locator(".rules")).to_contain_text("Stacks, 3 dumps")
    least = {"name": name, "selector": {"match": name}, "condition": {"type": "stall"}}
    assert service.http.put("/rules", json={"rules": [least]}).json()["unchanged"] == [name]
    press(page, "New rule")
    kind.select_option("gil")
    when.select_option("stall")
    expect(kind).to_have_value("gil")


@pytest.mark.long
@pytest.mark.parametrize(
    "fields",
    [
        {"condition": {"type": "stall"}, "capture": {"kind": "stacks", "locals": True}},
        {"condition": {"type": "cpu", "above_cores": 1.5}, "capture": {"last": 45}, "cooldown": 0},
        {"condition": {"type": "rss_growth", "by_bytes": 1234567, "warm_up": 90}, "max_per_hour": 3},
        {
            "condition": {"type": "memory_limit", "above_share": 0.57},
            "capture": {"kind": "memory", "leaks": True},
        },
        {"condition": {"type": "alert", "labels": {"a": "x y=z"}, "map": {"pod": "k8s_pod"}}},
        {"condition": {"type": "interval", "every": 600, "jitter": 0}, "max_per_hour": 2, "cooldown": 30},
    ],
    ids=lambda fields: fields["condition"]["type"],
)
def test_an_edit_changes_only_its_field(visitor, service, name, fields):
    service.http.post("/rules", json={"name": name, "selector": {"match": name}, **fields}).raise_for_status()
    before = stored(service, f"/rules/{name}")
    form = edit(visitor.enter("/rules"), name)
    box(form, "Results to keep").fill("7")
    save(form)
    assert stored(service, f"/rules/{name}") == {**before, "keep": 7}

    form = edit(visitor.page, name)
    form.get_by_label("Capture").select_option("gil")
    save(form)
    after = stored(service, f"/rules/{name}")
    assert (after["capture"]["kind"], after["condition"]) == ("gil", before["condition"])


@pytest.mark.ci
def test_a_destination_and_a_recorder_are_edited(visitor, service, name):
    with ExitStack() as stack:
        first, second = stack.enter_context(Receiver()), stack.enter_context(Receiver())
        page, replies = visitor.enter("/rules"), []
        page.on("response", lambda reply: "/destinations" in reply.url and replies.append(reply))
        press(page, "New destination")
        box(page, "Name").fill(name)
        for url, expected in (("https://hooks.slack.com/services/x", "slack"), (first.url, "webhook")):
            box(page, "URL").fill(url)
            expect(page.get_by_label("Format")).to_have_value(expected)
        press(page, "Add the destination")
        press(page, "I have copied it")

        form = edit(page, name, ".destinations")
        form.get_by_label("Format").select_option("slack")
        save(form)
        service.http.post(f"/destinations/{name}/test").raise_for_status()
        assert b"destination.test" not in first.wait().body
        form = edit(page, name, ".destinations")
        box(form, "URL").fill(second.url)
        save(form)
        assert service.http.post(f"/destinations/{name}/test").json()["format"] == "slack"
        second.wait()
        assert not any(SECRET_PATH in text for text in [page.content(), *(each.text() for each in replies)])

        service.http.post("/destinations", json={"name": f"{name}-b", "url": first.url}).raise_for_status()
    recorder = {"name": name, "selector": {"match": name}, "notify": [name, f"{name}-b"]}
    service.http.post("/recorders", json=recorder).raise_for_status()
    before = stored(service, f"/recorders/{name}")
    follow(page, "Recorders")
    form = edit(page, name)
    box(form, "Keep").fill("7h")
    visitor.expected.append("status of 422")
    press(form, "Save")
    expect(form.get_by_role("alert")).to_contain_text("“Keep”: should be at most 6 h (21600 s).")
    box(form, "Keep").fill("20m")
    save(form)
    assert stored(service, f"/recorders/{name}") == {**before, "keep": 1200}


@pytest.mark.ci
def test_every_field_accepts_what_it_shows(visitor, service, name, processes):
    def retype_and_send(**own):
        """An empty field gets its placeholder."""
        form = page.locator("form")
        expect(form).to_be_visible()
        form.get_by_role("textbox").evaluate_all(RETYPE)
        for label, text in own.items():
            box(form, label).fill(text)
        with page.expect_response(lambda reply: reply.request.method == "POST") as sent:
            form.locator("button.primary").click()
        assert sent.value.ok, sent.value.text()

    page = visitor.enter("/rules")
    for condition in CONDITIONS:
        press(page, "New rule")
        page.get_by_label("When").select_option(condition)
        retype_and_send(Name=name)
        expect(page.locator("form")).to_have_count(0)
        service.http.delete(f"/rules/{name}").raise_for_status()
    press(page, "New destination")
    with Receiver() as receiver:
        retype_and_send(Name=name, URL=receiver.url)
    follow(page, "Recorders")
    press(page, "New recorder")
    retype_and_send(Name=name)

    label = new_label()
    target = processes.target("sleeper", env={"FLEETPROF_LABELS": label})
    for kind in ("stacks", "cpu"):
        page.goto(f"{service.url}/?q={label}")
        page.get_by_label(f"Choose pid {target.pid} on alpha").check()
        page.locator(f"[name=kind][value={kind}]").check()
        press(page, "Options")
        retype_and_send()
