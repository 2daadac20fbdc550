"""The warning about unexplained growth, and the validation of the reader's output."""

import json
import re

import pytest
from pydantic import ValidationError

from fleetprof.model.options import CaptureOptions
from fleetprof_workers.probe.kinds.memory.capture import explain_growth
from fleetprof_workers.probe.kinds.memory.results import ReaderOutput

MIB = 2**20


@pytest.mark.parametrize(
    ("growth", "traced", "objects", "python_allocators", "words"),
    [
        (50 * MIB, 48 * MIB, 0, False, None),
        (MIB // 4, 0, 100, False, None),
        (MIB, 768, 0, False, "fleetprof heap"),
        (0, 768, 800, False, "800 more small objects"),
        (0, MIB, 800, False, None),
        (-50 * MIB, 0, 0, False, None),
        (50 * MIB, MIB, 0, False, "trace_python_allocators"),
        (50 * MIB, 50 * MIB, 10**6, False, "trace_python_allocators"),
        (50 * MIB, 50 * MIB, 10**6, True, None),
        (50 * MIB, MIB, 0, True, "reserved before tracing began"),
    ],
)
def test_growth_is_explained_only_where_the_profile_may_mislead(
    growth, traced, objects, python_allocators, words
):
    options = CaptureOptions(kind="memory", trace_python_allocators=python_allocators)
    warning = explain_growth(options, growth, traced, objects)
    assert warning is None if words is None else words in warning
    assert not re.search(r"grew by \d", warning or "")
    assert not (python_allocators and warning and "trace_python_allocators" in warning)


@pytest.mark.parametrize("stack", [[[1], 1, 1], [[-1], 1, 1], [[0], 1, -5], [[0], 1, 10**400]])
def test_invalid_reader_output_is_refused(stack):
    output = {"frames": [["f", "a.py", 1]], "native": False, "missing": []}
    assert ReaderOutput.model_validate_json(json.dumps({**output, "stacks": [[[0], 1, 1]]}))
    with pytest.raises(ValidationError):
        ReaderOutput.model_validate_json(json.dumps({**output, "stacks": [stack]}))
