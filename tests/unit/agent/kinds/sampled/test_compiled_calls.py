import pytest

from fleetprof_workers.agent.kinds.sampled.compiled_calls import calls_library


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
