"""The html export as a file, and the data in it. tests/browser has its behaviour."""

import base64
import hashlib
import json
import struct
from collections import Counter
from html.parser import HTMLParser

import pytest
from hypothesis import given

from fleetprof.common.text import printable
from fleetprof.formats.report import Report
from fleetprof.formats.viewer import viewer_data
from support.profiles import AWKWARD_NAMES, named, profiles, render, seeded, shop, weights_by_stack


class Document(HTMLParser):
    def __init__(self, profile):
        super().__init__()
        self.tags = []
        self.sources = []
        self.policy = ""
        self.feed(render("html", profile).decode())

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        if ("http-equiv", "Content-Security-Policy") in attrs:
            self.policy = dict(attrs)["content"]

    def handle_data(self, data):
        if self.cdata_elem in ("script", "style"):
            self.sources.append(data)


def test_the_policy_allows_only_the_page_s_own_script_and_style():
    document = Document(shop())
    style, _, script = (
        base64.b64encode(hashlib.sha256(s.encode()).digest()).decode() for s in document.sources
    )
    assert document.policy.split("; ")[:3] == [
        "default-src 'none'",
        f"script-src 'sha256-{script}'",
        f"style-src 'sha256-{style}'",
    ]


@pytest.mark.parametrize("kind", ["cpu", "stacks"])
@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_names_add_no_elements(name, kind):
    document = Document(named(name, kind))
    assert document.tags == Document(shop()).tags
    assert json.loads(document.sources[1]) == json.loads(render("viewer", named(name, kind)))


def test_a_merged_profile_has_no_time_order():
    assert viewer_data(Report(shop()))["time_ordered"]
    assert not viewer_data(Report(shop(), merged=True))["time_ordered"]


@seeded
@given(profiles())
def test_round_trip_of_the_data(profile):
    data = json.loads(render("viewer", profile))
    functions = [(function["name"], function["file"]) for function in data["functions"]]
    frames = [(*functions[function], line) for function, line in data["frames"]]
    packed = struct.iter_unpack("<H", base64.b64decode(data["stacks"]["rest"]))
    stacks, stack, rest = [], [], (frame for (frame,) in packed)
    for length, shared in zip(data["stacks"]["lengths"], data["stacks"]["shared"], strict=True):
        stack = stack[:shared] + [next(rest) for _ in range(length - shared)]
        stacks.append(stack)
    assert list(rest) == []
    weights = Counter()
    for thread in data["threads"]:
        for stack, weight in zip(thread["stacks"], thread["weights"], strict=True):
            weights[tuple(frames[frame] for frame in stacks[stack])] += weight
    assert weights == weights_by_stack(profile, lambda f: (printable(f.function), printable(f.file), f.line))
