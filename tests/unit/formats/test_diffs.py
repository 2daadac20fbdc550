import json
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from fleetprof.common.text import printable
from fleetprof.formats.catalog import DIFF_RENDERERS
from fleetprof.formats.diff import svg
from fleetprof.formats.diff.report import DiffReport
from fleetprof.model.summary import MissingMember
from fleetprof.profile.diff.compare import diff
from fleetprof.profile.model import Profile
from support.fleet_profiles import counted
from support.profiles import AWKWARD_NAMES, UNITS

SVG = "{http://www.w3.org/2000/svg}"


def compared(base, new, **options):
    return DiffReport(diff(base, new, **options), base, new)


def release(added="added", **options):
    """One function grows, one goes, one comes and one stays, under another path and at other lines."""
    base = counted({"grows": 200, "goes": 400, "stays": 400})
    new = counted({"grows": 500, added: 90, "stays": 410}, root="/opt/v2", line=7)
    return compared(base, new, **options)


def render(name, report):
    return DIFF_RENDERERS[name](report).decode()


def test_text():
    assert render("text", release(base_id="old")) == (
        "Regressed: grows (v2/main.py:7) grew by 30.0 points, from 200 to 500 ms a second; the limit is 5. "
        "1 other function grew past it too.\n"
        "\n"
        "Self values per process and second of capture. A point is 1% of the larger total.\n"
        "  points     change      base       new  base share  new share  function\n"
        "   +30.0  REGRESSED  200 ms/s  500 ms/s       20.0%      50.0%  grows (v2/main.py:7)\n"
        "    +9.0  REGRESSED    0 ms/s   90 ms/s        0.0%       9.0%  added (v2/main.py:7)\n"
        "   -40.0       less  400 ms/s    0 ms/s       40.0%       0.0%  goes (app/main.py:1)\n"
        "    +1.0      noise  400 ms/s  410 ms/s       40.0%      41.0%  stays (v2/main.py:7)\n"
        "\n"
        "cpu diff\n"
        "Base: 1,000 ms/s, in 1,000 samples of 1 process over 10.0 s. Id: old\n"
        "New: 1,000 ms/s, in 1,000 samples of 1 process over 10.0 s.\n"
    )


def test_the_svg_is_red_for_more_blue_for_less_and_grey_for_noise():
    boxes = {
        group.find(f"{SVG}title").text.split()[0]: group.find(f"{SVG}rect")
        for group in ElementTree.fromstring(render("svg", release())).iter(f"{SVG}g")
        if group.find(f"{SVG}title") is not None
    }
    assert {name: box.get("fill") for name, box in boxes.items()} == {
        "all:": svg.GREY,
        "main": svg.GREY,
        "grows": svg.RED[-1],
        "added": svg.RED[-1],
        "goes": svg.BLUE[-1],
        "stays": svg.GREY,
    }
    assert float(boxes["goes"].get("width")) == pytest.approx(0.2 * float(boxes["all:"].get("width")), abs=2)


@pytest.mark.parametrize("name", DIFF_RENDERERS)
def test_every_format_has_the_verdict_and_the_missing(name):
    output = render(name, release(new_missing=[MissingMember(node_id="node-8", code="agent_unreachable")]))
    assert all(word in output.lower() for word in ("inconclusive", "node-8", "grows"))


@pytest.mark.parametrize("name", DIFF_RENDERERS)
def test_empty_sides_render(name):
    for kind, unit in UNITS.items():
        empty = Profile(kind=kind, unit=unit)
        for other in (empty, counted({"f": 5}, kind=kind)):
            assert "inconclusive" in render(name, compared(empty, other)).lower()


@pytest.mark.parametrize("awkward", AWKWARD_NAMES)
def test_names_stay_text(awkward):
    report = compared(counted({"f": 1000}), counted({awkward: 1000}), base_id=awkward)
    for name in DIFF_RENDERERS:
        output = render(name, report).replace("\n", "")
        assert printable(output) == output
    assert json.loads(render("summary", report))["changes"][0]["function"] == awkward
    assert printable(awkward) in "".join(ElementTree.fromstring(render("svg", report)).itertext())
    assert render("html", report).count("<script") == 2
    tokens = MarkdownIt().enable("table").parse(render("markdown", report))
    inline = {child.type for token in tokens for child in token.children or ()}
    assert inline <= {"text", "code_inline", "strong_open", "strong_close"}
    assert sum(token.type == "td_open" for token in tokens) == 2 * 9
