"""The viewer in real Chromium. Every test also fails on a console error, a dialog or a stray request."""

import json
import random
from collections import Counter

import pytest
from playwright.sync_api import expect
from pydantic import TypeAdapter

from fleetprof.common.amounts import parse_seconds
from fleetprof.common.text import format_value, plural, printable
from fleetprof.formats import html
from fleetprof.formats.catalog import DIFF_RENDERERS
from fleetprof.formats.diff.report import DiffReport
from fleetprof.formats.report import Report
from fleetprof.model.amount_fields import Bytes
from fleetprof.model.summary import MissingMember
from fleetprof.profile.diff.compare import diff
from fleetprof.profile.samples import StackFrame
from fleetprof.profile.summary.lines import lines_by_name
from fleetprof.viewer import assets
from support.browser import VIEWPORT, new_page, strict
from support.fleet_profiles import counted, deadlocked, hung_job
from support.own_code import slow_view, with_source
from support.profiles import AWKWARD_NAMES, MAIN, build, deep, dump, idle, merge, named, render, shop
from support.task_profiles import exhausted
from support.timed_profiles import with_spike
from support.web import ROW_HEIGHT, click_box, position


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("viewer")


@pytest.fixture(scope="module")
def shared_page(browser):
    """A new page costs more than most tests. The viewer keeps no state outside its document and URL."""
    with new_page(browser) as opened:
        yield opened


@pytest.fixture
def page(shared_page, folder):
    shared_page.set_viewport_size(VIEWPORT)
    shared_page.emulate_media(color_scheme="light")
    shared_page.mouse.move(0, 0)
    with strict(shared_page, folder.as_uri()):
        yield shared_page


@pytest.fixture
def show_bytes(page, folder):
    def open_page(content, fragment=""):
        file = folder / f"{len(list(folder.iterdir()))}.html"
        file.write_bytes(content)
        page.goto(file.as_uri() + fragment)

    return open_page


@pytest.fixture
def show(show_bytes):
    return lambda profile, fragment="": show_bytes(render("html", profile), fragment)


def tooltip_at(page, across, depth):
    page.locator("canvas").hover(position=position(page, across, depth))
    return page.get_by_role("tooltip")


def colour_at(page, across, depth):
    read = "(canvas, {x, y}) => [...canvas.getContext('2d').getImageData(x, y, 1, 1).data]"
    return page.locator("canvas").evaluate(read, position(page, across, depth))


def table_names(page):
    return page.locator(".fp-functions:not(.fp-own) tbody .fp-name")


def test_findings_come_first_and_boxes_zoom(page, show):
    show(shop())
    expect(page.locator(".fp-notice, canvas")).to_contain_text(["takes 60%", "", "fell behind"])
    expect(tooltip_at(page, 0.3, 3)).to_contain_text("dedupe/srv/shop/pricing.py:7Total0.60 s60.0%")
    assert colour_at(page, 0.5, 2) != colour_at(page, 0.95, 2)

    click_box(page, 0.9, 1)
    expect(page.get_by_role("status")).to_have_text("Zoomed to sync: 30.0% (0.30 s)")
    expect(tooltip_at(page, 0.1, 2)).to_contain_text("loads")

    page.reload()
    expect(page.get_by_role("status")).to_contain_text("Zoomed to sync")
    page.get_by_role("button", name="Reset zoom").click()
    expect(tooltip_at(page, 0.1, 2)).to_contain_text("checkout")
    page.go_back()
    expect(page.get_by_role("status")).to_contain_text("Zoomed to sync")


def test_search_counts_a_stack_once(page, show):
    show(shop())
    plain = colour_at(page, 0.5, 3)
    page.keyboard.press("/")
    page.keyboard.type("DEDU")
    expect(page.get_by_role("status")).to_have_text("Matched 60.0% (0.60 s)")
    expect(table_names(page)).to_have_text(["dedupe"])
    assert colour_at(page, 0.5, 3) != plain
    page.get_by_label("Search").fill("shop/")
    expect(page.get_by_role("status")).to_have_text("Matched 100.0% (1.00 s)")
    page.get_by_label("Search").fill("pricing.py:7")
    expect(page.get_by_role("status")).to_have_text("Matched 60.0% (0.60 s)")
    page.get_by_label("Search").fill("jobs (43)")
    expect(page.get_by_role("status")).to_have_text("Only the threads that match: 0.30 s")
    expect(table_names(page)).to_have_text(["loads", "sync"])
    page.get_by_label("Search").fill("pricing.py:70")
    expect(page.get_by_role("status")).to_have_text("No match")
    page.get_by_label("Search").fill("(")
    expect(page.get_by_role("status")).to_have_text("No match")


def test_thread_and_process_filters(page, show):
    show(shop(pids=(42, 50)))
    page.get_by_label("Thread").select_option("jobs")
    expect(table_names(page)).to_have_text(["loads", "sync"])
    expect(page.get_by_role("status")).to_contain_text("0.60 s in total")
    page.get_by_label("Process").select_option(label="pid 50 on web-1 · 1.00 s")
    page.get_by_label("Thread").select_option("MainThread (50)")
    expect(page.get_by_role("status")).to_contain_text("0.70 s in total")


def test_inverted_time_order_and_hidden_libraries(page, show):
    show(shop())
    page.get_by_role("button", name="Inverted").click()
    expect(tooltip_at(page, 0.3, 1)).to_contain_text("dedupe")
    expect(tooltip_at(page, 0.8, 2)).to_contain_text("sync")

    page.get_by_role("button", name="Time order").click()
    expect(tooltip_at(page, 0.9, 1)).to_contain_text("jobs (43)")
    expect(tooltip_at(page, 0.2, 4)).to_contain_text("Total0.40 s")
    expect(tooltip_at(page, 0.45, 4)).to_be_hidden()
    expect(tooltip_at(page, 0.6, 4)).to_contain_text("Total0.20 s")

    page.get_by_label("Hide library frames").check()
    expect(table_names(page)).to_have_text(["dedupe", "sync", "checkout", "<module>"])


@pytest.mark.parametrize("inverted", [False, True])
def test_each_box_has_exactly_the_stacks_that_pass_through_it(page, show, inverted):
    generator = random.Random(1)
    # Two lines in each function, so that sorting by frame leaves a function's stacks apart.
    frames = [StackFrame(name, "/srv/app.py", line) for line in (1, 2) for name in "abc"]
    stacks = {tuple(generator.choices(frames, k=generator.randint(1, 5))) for _ in range(400)}
    weights = {stack: generator.randint(1, 9) for stack in sorted(stacks)}
    profile = build("cpu", {"main": [(stack, weight, weight) for stack, weight in weights.items()]})
    show(profile)
    boxes = page.evaluate(
        """([data, inverted]) => {
          const { Profile, inverted: invert } = modules["model/profile.js"];
          const profile = new Profile(data);
          const merged = profile.merged({ process: -1 });
          const samples = inverted ? invert(merged) : merged;
          const tree = new modules["model/tree.js"].Tree(profile, samples);
          const name = (fn) => profile.functions[fn].name;
          const nodes = [[tree.root, ""]];
          for (const [node, path] of nodes) {
            for (const child of tree.childrenOf(node)) nodes.push([child, path + name(child.fn)]);
          }
          const pathOf = (entry) =>
            [...samples.paths[entry]].map((frame) => name(profile.functionOf[frame])).join("");
          return nodes.map(([node, path]) => [path, node.value, [...node.entries].map(pathOf)]);
        }""",
        [json.loads(render("viewer", profile)), inverted],
    )
    paths = [
        ("".join(f.function for f in stack)[:: -1 if inverted else 1], w) for stack, w in weights.items()
    ]
    assert sorted(box[0] for box in boxes) == sorted({p[:n] for p, _ in paths for n in range(len(p) + 1)})
    for prefix, value, entries in boxes:
        through = [(path, weight) for path, weight in paths if path.startswith(prefix)]
        assert Counter(entries) == Counter(path for path, _ in through)
        assert value == sum(weight for _, weight in through)


def test_the_table_sorts_and_shows_callers_and_callees(page, show):
    show(shop())
    page.get_by_role("button", name="Function").click()
    expect(table_names(page)).to_have_text(["<module>", "checkout", "dedupe", "loads", "sync"])
    page.get_by_role("button", name="Function").click()
    expect(table_names(page).first).to_have_text("sync")
    page.get_by_role("table").get_by_role("button", name="checkout").click()
    expect(page.get_by_role("list", name="Callers")).to_have_text("<module>0.70 s70.0%")
    expect(page.get_by_role("list", name="Callees")).to_have_text("dedupe0.60 s60.0%")


def test_recursion_counts_once(page, show):
    walk = StackFrame("walk", "tree.py", 4)
    show(build("memory", {"main": [([MAIN, walk, walk, walk], 1, 3072), ([MAIN], 1, 1024)]}))
    expect(page.get_by_role("table", name="Functions").locator("tbody tr").first).to_contain_text(
        "3.0 KiB75.0%3.0 KiB75.0%walk"
    )
    expect(page.get_by_role("list", name="Callees")).to_have_text("walk3.0 KiB75.0%")
    expect(page.get_by_role("button", name="Time order")).to_have_count(0)


def test_the_keyboard_moves_and_zooms(page, show):
    show(shop())
    page.locator("canvas").focus()
    for key in ("ArrowDown", "ArrowRight", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("status")).to_contain_text("Zoomed to loads")
    page.keyboard.press("Backspace")
    expect(page.get_by_role("status")).to_contain_text("Zoomed to sync")
    page.keyboard.press("Escape")
    expect(page.get_by_role("button", name="Reset zoom")).to_be_disabled()


@pytest.mark.ci
def test_calls_too_narrow_to_draw_can_be_zoomed_to(page, show):
    show(build("cpu", {"main": [([StackFrame(f"f{n}", "a.py", 1)], 1, 0.01) for n in range(2000)]}))
    expect(tooltip_at(page, 0.55, 1)).to_contain_text("too narrow")
    click_box(page, 0.55, 1)
    expect(page.get_by_role("status")).to_contain_text("Zoomed to part of all")
    expect(tooltip_at(page, 0.5, 1)).to_contain_text("a.py:1")


@pytest.mark.ci
def test_a_very_deep_stack_scrolls_to_its_end(page, show):
    show(deep())
    page.locator(".fp-flame").evaluate("(scroller) => scroller.scrollTo(0, scroller.scrollHeight)")
    last_row = page.locator("canvas").bounding_box()["height"] / ROW_HEIGHT - 1
    click_box(page, 0.5, last_row)
    expect(page.get_by_role("status")).to_contain_text("Zoomed to level1999")


def test_a_dump_lists_each_thread(page, show):
    show(dump())
    threads = page.get_by_role("region", name="Threads").locator("details")
    expect(threads).to_contain_text(["blockedsleeping · wait channel futex_wait", "workingholds the GIL"])
    expect(threads.last.locator("li")).to_contain_text(["dedupe shop/pricing.py:7rows[1, 2]", "<module>"])
    page.get_by_label("Search").fill("loads")
    expect(threads).to_contain_text(["jobs (43)"])
    expect(threads).to_have_count(1)


def test_a_dump_lists_its_groups_of_tasks(page, show):
    show(exhausted(name=AWKWARD_NAMES[4]))
    tasks = page.get_by_role("region", name="Tasks")
    expect(tasks.locator("summary")).to_contain_text(["2 tasks wait in StreamReader.read", AWKWARD_NAMES[4]])
    expect(tasks.get_by_text("fetch_price", exact=True).first).to_be_visible()
    expect(tasks).to_contain_text("1 task only waits for work")
    page.get_by_label("Search").fill("StreamReader")
    expect(tasks.locator("details")).to_have_count(1)
    show(dump())
    expect(tasks).to_be_hidden()


def test_an_idle_profile_says_what_to_do(page, show):
    show(idle())
    expect(page.get_by_text("The process was idle")).to_be_visible()
    expect(page.get_by_text("A wall profile shows where threads wait.")).to_be_visible()


def test_a_mangled_link_shows_the_whole_profile(page, show):
    show(shop(), "#zoom=9.9.9.9&view=x&process=7&thread=gone&selected=99&sort=constructor")
    expect(page.get_by_role("status")).to_contain_text("1.00 s in total")


@pytest.mark.parametrize("kind", ["cpu", "stacks"])
def test_names_stay_text_and_fit_a_phone(page, show, kind):
    name = " ".join(AWKWARD_NAMES)
    page.set_viewport_size({"width": 360, "height": 740})
    show(named(name, kind))
    expect(tooltip_at(page, 0.5, 2).locator(".fp-name")).to_have_text(printable(name))
    expect(page.locator(".fp-warning span")).to_have_text(printable(name))
    expect(page.locator("img, main script")).to_have_count(0)
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_graph_follows_the_theme(page, show):
    show(shop())
    light = colour_at(page, 0.5, 2)
    page.emulate_media(color_scheme="dark")
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")
    assert sum(colour_at(page, 0.5, 2)) < sum(light)


def test_amounts_are_written_as_in_python(page, show):
    def written(function, values, *arguments):
        script = "([name, values, rest]) => values.map((each) => modules['format.js'][name](each, ...rest))"
        return page.evaluate(script, [function, values, arguments])

    show(shop())
    sizes = [0, 1, 1023, 1024, 1537, 5_000_000, 200 * 2**20, 2 * 10**9, 3 * 2**30, 2**40, 2**52]
    times = [0, 0.004, 0.0994, 0.1, 1.5, 60, 90, 1234.567, 5400, 7200, 86400]
    assert written("value", sizes, "bytes") == [format_value(each, "bytes") for each in sizes]
    assert written("value", times, "seconds") == [format_value(each, "seconds") for each in times]
    for noun in ("node", "process", "batch"):
        assert written("plural", [0, 1, 2000], noun) == [plural(each, noun) for each in (0, 1, 2000)]
    # Forms send these back to the service.
    assert list(map(parse_seconds, written("duration", times))) == times
    assert TypeAdapter(list[Bytes]).validate_python(written("size", sizes)) == sizes


def test_it_mounts_in_a_page_that_allows_nothing_inline(page, folder):
    (folder / "viewer.js").write_text(assets.linked_script("mount.js"), encoding="utf-8")
    (folder / "viewer.css").write_text(assets.stylesheet(), encoding="utf-8")
    (folder / "host.html").write_text(
        '<!DOCTYPE html><meta charset="utf-8">'
        '<meta http-equiv="Content-Security-Policy" content="default-src file:">'
        '<link rel="stylesheet" href="viewer.css"><script src="viewer.js"></script><main></main>'
    )
    page.goto((folder / "host.html").as_uri())
    page.evaluate(
        """(data) => {
            const options = { state: { search: "loads" }, onStateChange: (state) => (window.state = state) };
            window.mounted = modules["mount.js"].mount(document.querySelector("main"), data, options);
        }""",
        json.loads(render("viewer", shop())),
    )
    expect(page.get_by_role("status")).to_have_text("Matched 30.0% (0.30 s)")
    page.get_by_role("button", name="Inverted").click()
    assert page.evaluate("state") == {"search": "loads", "view": "inverted"}
    page.evaluate("mounted.destroy()")
    expect(page.locator("main")).to_be_empty()


def test_a_batch_opens_on_its_answer_and_leads_to_the_odd_member(page, show_bytes):
    missing = [MissingMember(node_id="node-9", code="agent_unreachable")]
    show_bytes(html.render(Report(merge("stacks", hung_job()), merged=True, missing=missing)))
    expect(page.locator(".fp-answer")).to_contain_text(
        "63 wait in all_reduce; rank 17 on node-4 is in load_batch"
    )
    expect(page.locator("header .fp-warning")).to_contain_text("node-9. agent_unreachable")
    expect(page.get_by_label("Groups").locator("summary strong")).to_contain_text(
        ["load_batch", "all_reduce"]
    )
    page.get_by_role("button", name="Show only this one").click()
    expect(page.get_by_label("Threads").locator(".fp-name")).to_have_text(
        ["SocketIO.readinto", "load_batch", "train"]
    )


def test_a_diff_is_red_and_blue_and_keeps_its_state(page, show_bytes):
    base = counted({"grows": 200, "goes": 300, "stays": 500})
    new = counted({"grows": 500, AWKWARD_NAMES[2]: 1, "stays": 499})
    show_bytes(DIFF_RENDERERS["html"](DiffReport(diff(base, new), base, new)))
    expect(page.locator(".fp-answer")).to_contain_text("Regressed: grows")
    expect(table_names(page)).to_have_text(["grows", "goes", AWKWARD_NAMES[2], "stays"])
    # From the left: stays, grows, goes.
    tints = [red - blue for red, _, blue, _ in (colour_at(page, across, 2) for across in (0.45, 0.8, 0.97))]
    assert abs(tints[0]) < 20 and tints[1] > 80 and tints[2] < -80
    expect(tooltip_at(page, 0.8, 2)).to_contain_text("Base200 ms/s20.0%New500 ms/s50.0%")

    page.get_by_role("button", name="Base", exact=True).click()
    page.get_by_label("Search").fill("goes")
    click_box(page, 0.6, 2)
    page.reload()
    expect(table_names(page)).to_have_text(["goes"])
    expect(tooltip_at(page, 0.05, 2)).to_contain_text("Base300 ms/s30.0%New0 ms/s0.0%")


def test_your_code_comes_first_and_leads_to_its_lines(page, show):
    show(with_source(slow_view(), 41, AWKWARD_NAMES[4]))
    own = page.get_by_role("table", name="Your code")
    expect(own.locator("tbody tr")).to_contain_text(["92% of it in QuerySet.__iter__", "render"])
    assert own.bounding_box()["y"] < page.locator("canvas").bounding_box()["y"]
    own.get_by_role("button", name="serialize").click()
    lines = page.get_by_role("list", name="Lines").get_by_role("listitem")
    expect(lines).to_contain_text([f"line 41{AWKWARD_NAMES[4]}", "line 42"])
    expect(page.locator(".fp-no-source")).to_have_text("Some lines of this file have no source text.")


def test_a_batch_shows_its_deadlocked_threads_above_the_groups(page, show_bytes):
    members = [deadlocked("reserve"), *hung_job(3, stuck=None)]
    show_bytes(html.render(Report(merge("stacks", members), merged=True)))
    expect(page.get_by_label("Groups").locator("details").first).to_contain_text("blockedpid 1 on node-1")


def test_a_diff_has_your_code_too(page, show_bytes):
    base, new = slow_view(200), slow_view(790)
    show_bytes(DIFF_RENDERERS["html"](DiffReport(diff(base, new), base, new)))
    expect(page.get_by_role("table", name="Your code")).to_contain_text("calling QuerySet.__iter__")


def test_dragging_over_the_timeline_narrows_the_graph_and_the_table(page, show):
    show(merge("cpu", [with_spike(), with_spike(8)]))
    plot = page.get_by_role("group", name="Timeline")
    plot.scroll_into_view_if_needed()
    box = plot.bounding_box()
    page.mouse.move(box["x"] + 0.45 * box["width"], box["y"] + 10)
    page.mouse.down()
    page.mouse.move(box["x"] + 0.55 * box["width"], box["y"] + 10)
    page.mouse.up()

    expect(table_names(page)).to_have_text(["spike"])
    expect(page.locator(".fp-stretch")).to_have_text(
        "12:00:04 to 12:00:06 UTC · 2.00 cores · RSS up to 30.0 MiB"
    )
    expect(page.locator(".fp-status")).to_contain_text("4.00 s in total")
    expect(page.locator(".fp-scope")).to_contain_text(
        "show only 12:00:04 to 12:00:06 UTC. The rest covers the whole result."
    )
    page.reload()
    plot.press("ArrowRight")
    expect(page.locator(".fp-status")).to_contain_text("2.20 s in total")
    page.get_by_role("button", name="Whole time").click()
    expect(page.locator(".fp-status")).to_contain_text("5.60 s in total")


def test_the_timeline_zooms_and_has_handles_on_a_phone(page, show):
    page.set_viewport_size({"width": 360, "height": 740})
    show(with_spike(), "#time=4-5")
    stretch, ticks = page.locator(".fp-stretch"), page.locator(".fp-ticks span")
    expect(page.locator(".fp-series").first).to_contain_text("on a scale from 0 to 1 core")
    for label in page.locator(".fp-series").all():
        assert label.evaluate("it => it.scrollWidth <= it.clientWidth && it.scrollHeight <= it.clientHeight")
    expect(page.get_by_role("table", name="Your code").get_by_text("2.00 s")).to_be_visible()
    page.get_by_role("button", name="Zoom the timeline in").click()
    expect(ticks).to_have_text(["12:00:02", "12:00:07"])
    page.get_by_role("slider", name="Start").press("ArrowLeft")
    expect(stretch).to_contain_text("12:00:03 to 12:00:05")

    touch, box = page.context.new_cdp_session(page), page.get_by_role("group", name="Timeline").bounding_box()

    def swipe(*moments):
        """Each moment has the fingers' places, as shares of the plot's width."""
        for type, places in zip(("touchStart", "touchMove", "touchEnd"), (*moments, ()), strict=True):
            points = [
                {"x": box["x"] + x * box["width"], "y": box["y"] + 50, "id": n} for n, x in enumerate(places)
            ]
            touch.send("Input.dispatchTouchEvent", {"type": type, "touchPoints": points})

    swipe([0.63], [0.83])
    expect(stretch).to_contain_text("12:00:03 to 12:00:06")
    swipe([0.3, 0.7], [0.45, 0.55])
    expect(ticks).to_have_text(["12:00:00", "12:00:10"])
    expect(page.locator(".fp-status")).to_contain_text("2.10 s in total")
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_tasks_follow_the_process_and_the_search(page, show_bytes):
    other = dump()
    other.processes[0].pid = 9999
    show_bytes(html.render(Report(merge("stacks", [exhausted(name="import-7"), other]), merged=True)))
    tasks = page.get_by_role("region", name="Tasks")
    for search in ("import-7", "StreamReader"):
        page.get_by_label("Search").fill(search)
        expect(page.locator(".fp-status")).to_contain_text(" of tasks")
        expect(tasks.locator("details:not([open])")).to_have_count(0)
    page.get_by_label("Search").fill("jobs (43)")
    expect(page.locator(".fp-status")).to_have_text("Only the threads that match: 1 thread")
    page.get_by_label("Search").fill("")
    page.get_by_label("Process").select_option("1")
    expect(tasks).to_be_hidden()
    page.get_by_label("Process").select_option("0")
    expect(tasks).to_be_visible()


def test_a_link_leads_to_the_right_functions_lines(page, show):
    cold, hot = StackFrame("run", "/srv/a.py", 3), StackFrame("run", "/srv/b.py", 7)
    inside = StackFrame("run.<locals>.<listcomp>", "/srv/b.py", 9)
    profile = build("cpu", {"one": [([cold], 10, 0.1)], "two": [([hot, inside], 90, 0.9)]})
    profile.source_gaps = {"/srv/b.py": "changed"}
    show(profile, "#thread=one")
    page.get_by_role("table", name="Your code").get_by_role("row").filter(has_text="b.py:9").click()
    expect(page.get_by_role("list", name="Lines")).to_have_text("line 90.90 s90.0%")
    expect(page.locator(".fp-calls")).to_contain_text("the file has changed since the process started")
    page.get_by_role("button", name="Show only its stacks").click()
    expect(page.locator(".fp-status")).to_contain_text("0.90 s in total")

    step = Report(profile, "1234", view={"thread": ["two"]}).summary.findings[0].next_step
    assert step.command == "fleetprof show 1234 --thread two --lines 'run (/srv/b.py)'"
    assert [each.file for each in lines_by_name(profile, step.options["lines"])] == [hot.file]


@pytest.mark.long
def test_more_frames_than_two_bytes_can_number_open_in_an_older_browser(page, show):
    stacks = [([MAIN, StackFrame("step", "a.py", line)], 1, 0.01) for line in range(1, 70_001)]
    show(build("cpu", {"main": stacks}), "#search=a.py:70000")
    expect(page.get_by_role("status")).to_contain_text("(10 ms)")
    page.evaluate(
        """() => {
          delete Uint8Array.fromBase64;
          const data = JSON.parse(document.getElementById("profile").textContent);
          const options = { state: { search: "a.py:69999" } };
          modules["mount.js"].mount(document.getElementById("viewer"), data, options);
        }"""
    )
    expect(page.get_by_role("status")).to_contain_text("(10 ms)")
