import re

import pytest
from hypothesis import given
from markdown_it import MarkdownIt

from fleetprof.common.text import printable
from support.profiles import AWKWARD_NAMES, dump, named, names, render, seeded, shop

PARSER = MarkdownIt("gfm-like")
LIVE = [
    "see https://evil.test/a_b, (www.evil.test) or evil.com/x",
    "@here <!channel> <@U1> @org/team bob@evil.com",
    "#123 org/repo#1 GH-1 :fire:",
    "![x](//evil.test/a.png) <https://evil.test> `@here` \\@here|",
]


def tokens(profile):
    blocks = PARSER.parse(render("markdown", profile).decode())
    return [token for block in blocks for token in block.children or [block]]


def structure(parsed):
    return [token.type for token in parsed if token.type not in ("text", "code_inline")]


def test_a_profile_is_a_table_after_its_findings():
    output = render("markdown", shop()).decode()
    assert "| 30.0% | 0.30 s | `sync` | `shop/jobs.py:11` | 100% of it in json.loads |" in output
    assert "| `loads` | `json/__init__.py:346` | called from sync (shop/jobs.py:11) |" in output
    assert output.index("takes 60%") < output.index("fell behind") < output.index("| Self |")


def test_a_dump_is_a_code_block():
    blocks = [token.content for token in tokens(dump()) if token.type == "fence"]
    assert len(blocks) == 1
    assert 'Thread 43 (blocked): "jobs"' in blocks[0]
    assert 'Thread 42 (active+gil): "MainThread"\n    dedupe (shop/pricing.py:7)\n' in blocks[0]


@pytest.mark.parametrize("kind", ["cpu", "stacks"])
@pytest.mark.parametrize(
    "name", [*AWKWARD_NAMES, "__init__", "# a", "1. a", "- a", "---", "~~a~~", "`", *LIVE]
)
def test_names_are_not_markup(name, kind):
    parsed = tokens(named(name, kind))
    assert structure(parsed) == structure(tokens(named("plain", kind)))
    assert f"Warning: {printable(name)}" in "".join(token.content for token in parsed)
    # GitHub finds these after parsing, in any text that isn't code.
    assert not [t.content for t in parsed if t.type == "text" and re.search(r"@|#\d|GH-\d|:\w+:", t.content)]


@seeded
@given(names.filter(lambda name: name == name.strip()))
def test_a_function_name_survives_its_table_cell(name):
    assert printable(name) in [token.content for token in tokens(named(name)) if token.type == "code_inline"]
