import re
from pathlib import Path

import pytest

from fleetprof.cli.inputs.rules_file import MAX_BYTES, read_rules
from fleetprof.common.errors import RequestRefused

ROOT = Path(__file__).parents[4]
RULE = """\
# A comment.
[[rules]]
name = "first"
selector = { match = "café" }
condition = { type = "interval", every = "1h30m" }

[[rules]]
name = "hot"
keep = 3
[rules.selector]
nodes = [
    "web-*",
]
[rules.condition]
type = "cpu"
above_cores = "80%"
for = "2 min"
"""


def refusal(data):
    with pytest.raises(RequestRefused) as caught:
        read_rules(data if isinstance(data, bytes) else data.encode(), "rules.toml")
    return caught.value.detail


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_amounts_and_defaults_however_the_file_was_saved(encoding, newline):
    first, hot = read_rules(RULE.replace("\n", newline).encode(encoding), "-")
    assert first.selector.match == "café"
    assert (first.condition.every, first.condition.jitter, first.cooldown, first.max_per_hour) == (
        5400,
        540,
        0,
        2,
    )
    assert (hot.condition.above_cores, hot.condition.for_, hot.cooldown, hot.max_per_hour) == (
        0.8,
        120,
        600,
        12,
    )


def test_the_example_and_the_manual_are_right():
    assert len(read_rules((ROOT / "examples/rules.toml").read_bytes(), "-")) == 6
    (shown,) = re.findall(r"```toml\n.*?```", (ROOT / "docs/rules.md").read_text(), re.DOTALL)
    assert read_rules(shown.encode(), "-")


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("keep = 3", "kep = 3", "line 9, rule hot: `kep` is not known (did you mean `keep`?)"),
        ("keep = 3", 'cooldown = "400d"', "`cooldown`: should be at most 366 d"),
        ("keep = 3", "keep = 0", "line 9, rule hot: `keep`: should be greater than or equal to 1"),
        ("keep = 3", "keep = true", "line 9, rule hot: `keep`: should be a number"),
        ("keep = 3", "cooldown = 10m", "line 9, column 14: it is not TOML"),
        ("keep = 3", "cooldown = 10m", "need quotes"),
        ("keep = 3", "cooldown = nan", "line 9, rule hot: `cooldown`"),
        ("keep = 3", 'capture = "cpu"', "line 9, rule hot: `capture` should be a table"),
        ("keep = 3", "capture.leaks = true", "line 9, rule hot: `capture`: `leaks` goes with kind memory"),
        ("keep = 3", 'capture.tags.rule = "x"', "which the rule sets"),
        ('"2 min"', '"2 months"', "line 17, rule hot: `condition.for`: should be seconds, or a duration"),
        ('"2 min"', '"1,5s"', "line 17, rule hot: `condition.for`"),
        ('"2 min"', '"-5s"', "line 17, rule hot: `condition.for`"),
        ('"2 min"', '"2m"\ncooldown = 5', "line 18, rule hot: `condition.cooldown` is not known (it belongs"),
        ('"cpu"', '"load"', "line 15, rule hot: `condition.type` should be one of cpu, rss_growth"),
        ('type = "cpu"\n', "", "line 14, rule hot: `condition.type` should be one of"),
        ('above_cores = "80%"\n', "", "line 14, rule hot: `condition.above_cores` is missing"),
        ('"web-*",', "7,", "line 11, rule hot: `selector.nodes.0`: should be text, in quotes"),
        ('name = "hot"\n', "", "line 7, rule number 2: `name` is missing"),
        ('"hot"', '"first"', "line 8, rule first: an earlier rule has the same name"),
        ('"hot"', '"a\\u001b b"', "line 8, rule a\\x1b b: `name`: should be ASCII letters"),
        ('"hot"', "“hot”", "curly quotes"),
        ('"1h30m"', '"5s"', "line 2, rule first: the capture's `duration`, 10 s, is longer than `every`"),
        ('"1h30m"', '"1m", jitter = "2m"', "line 5, rule first: `condition`: `jitter` can't be longer"),
        ('{ match = "café" }', "{}", "line 4, rule first: `selector`: give `match`"),
        ("# A comment.", "[[rule]]", "line 1: `rule` is not known here"),
    ],
)
def test_a_mistake_is_named_with_its_place(old, new, expected):
    detail = refusal(RULE.replace(old, new))
    assert detail.startswith("rules.toml: ")
    assert expected in detail


@pytest.mark.parametrize(
    ("data", "expected"),
    [
        ("", "it has no rules"),
        ("[rules]\nname = 'x'", "line 1: `rules` is not a list of tables"),
        ("rules = " + "[" * 100_000, "nested too deeply"),
        ("#" * (MAX_BYTES + 1), "larger than 256.0 KiB"),
        ("[[rules]]\n" * 201, "the limit is 200"),
        ("[[rules]]\n" * 3, "and 4 more"),
        (RULE.encode("cp1252"), "line 4: it is not UTF-8"),
        (RULE.replace("é", "e").encode("utf-16-le"), "line 1: it is not UTF-8"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_what_is_no_file_of_rules(data, expected):
    assert expected in refusal(data)
