import pytest
from hypothesis import given
from markdown_it import MarkdownIt

from fleetprof.common.text import printable
from support.profiles import AWKWARD_NAMES, dump, named, names, render, seeded, shop

PARSER = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def tokens(profile):
    blocks = PARSER.parse(render("markdown", profile).decode())
    return [token for block in blocks for token in block.children or [block]]


def test_a_profile_is_a_table_after_its_findings():
    output = render("markdown", shop()).decode()
    assert "| 30.0% | 0.30 s | `sync` | `shop/jobs.py:11` | 100% of it in json.loads |" in output
    assert "| `loads` | `json/__init__.py:346` | called from sync (shop/jobs.py:11) |" in output
    assert output.index("takes 60%") < output.index("fell behind") < output.index("| Self |")


def test_a_dump_is_a_code_block():
    blocks = [token.content for token in tokens(dump()) if token.type == "fence"]
    assert len(blocks) == 1
    assert 'Thread 42 (active+gil): "MainThread"\n    dedupe (shop/pricing.py:7)\n' in blocks[0]


@pytest.mark.parametrize("kind", ["cpu", "stacks"])
@pytest.mark.parametrize("name", [*AWKWARD_NAMES, "__init__", "# a", "1. a", "- a", "---", "~~a~~", "`"])
def test_names_are_not_markup(name, kind):
    parsed = tokens(named(name, kind))
    assert [token.type for token in parsed] == [token.type for token in tokens(named("plain", kind))]
    assert f"Warning: {printable(name)}" in [token.content for token in parsed if token.type == "text"]


@seeded
@given(names.filter(lambda name: name == name.strip()))
def test_a_function_name_survives_its_table_cell(name):
    assert printable(name) in [token.content for token in tokens(named(name)) if token.type == "code_inline"]
