from types import SimpleNamespace

import pytest

from fleetprof.profile.samples import GARBAGE_COLLECTION, StackFrame
from fleetprof_workers.probe.kinds.sampled.compiled_calls import calls_library, find_compiled_call
from fleetprof_workers.probe.process.sources import Source
from support.profiles import build


@pytest.mark.parametrize(
    "line",
    ["packed = zlib.compress(data)", "c = a @ b", "return dumps(x)", "a.sum()", "def f(a): return a @ a"],
)
def test_a_line_that_calls_a_library(line):
    assert calls_library(line)


@pytest.mark.parametrize(
    "line",
    [
        "",
        "n += i  # step()",
        "sum(range(9))",
        "for row in rows.items():",
        "x = 'f(a@b)'",
        "def f(x):",
        "y = math.sqrt(x)",
    ],
)
def test_a_line_that_native_frames_would_not_explain(line):
    assert not calls_library(line)


@pytest.mark.parametrize(
    "line",
    [
        "rows = rows + [parse(x)]",
        "self.parse(x)",
        "if x in seen and text.strip():",
        "rows.pop(0)",
        "return(a)",
    ],
)
def test_a_line_whose_cost_is_not_in_a_library(line):
    assert not calls_library(line, {"parse"})
    assert calls_library("return parse(pattern).parse(text)", {"parse"})


@pytest.mark.parametrize(("collecting", "is_named"), [(2, True), (95, False)])
def test_a_call_has_most_of_the_time_only_if_collections_do_not(collecting, is_named):
    line = StackFrame("pack", "/app/main.py", 1)
    runs = [([line], 5, 0.05), ([line, GARBAGE_COLLECTION], collecting, collecting / 100)]
    profile = build("cpu", {"MainThread": runs})
    sources = SimpleNamespace(read=lambda file: Source(["zlib.compress(data)"], 0.0))
    assert find_compiled_call(profile, profile.processes[0], sources) == (line if is_named else None)
