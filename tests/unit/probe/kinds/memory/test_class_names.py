"""Qualified names for memray's frames, from a source file and from a process's memory."""

import asyncio.base_events
import contextlib
import dataclasses
import inspect
import shutil
import subprocess
import types

import pytest

from fleetprof.profile.samples import StackFrame
from fleetprof_workers.probe.kinds.memory.class_names import ClassNames, qualified_name
from fleetprof_workers.probe.kinds.memory.definitions import definitions_in
from support.processes import TARGETS, read_line
from support.pythons import builds, python_of

LINES = (TARGETS / "two_adds.py").read_text().splitlines()
CACHE, AUDIT = (number for number, line in enumerate(LINES, 1) if "bytearray" in line)


def functions_in(code):
    for each in code.co_consts:
        if isinstance(each, types.CodeType):
            if each.co_flags & inspect.CO_OPTIMIZED and not each.co_name.startswith("<"):
                yield each
            yield from functions_in(each)


@pytest.mark.parametrize("module", [asyncio.base_events, contextlib, dataclasses])
def test_names_from_source_are_the_compilers(module):
    source = inspect.getsource(module)
    definitions = definitions_in(source)
    for code in functions_in(compile(source, "", "exec")):
        for line in (code.co_firstlineno, max(line or 0 for *_, line in code.co_lines())):
            assert qualified_name(StackFrame(code.co_name, "", line), definitions) == code.co_qualname


@pytest.mark.parametrize(
    "source", ['"""' * 100_001, "'\\" * 100_000, "(" * 100_000, "def \n\tclass"], ids=range(4)
)
def test_broken_source_has_no_functions(source):
    assert definitions_in(source) == []


@pytest.mark.parametrize("build", builds(free_threaded=False))
def test_a_process_tells_the_names_when_its_source_has_changed(processes, tmp_path, build):
    file = str(shutil.copy(TARGETS / "two_adds.py", tmp_path))
    process = processes.start([python_of(build), file], stdout=subprocess.PIPE, bufsize=0)
    read_line(process)
    names = ClassNames(types.SimpleNamespace(pid=process.pid, is_alive=lambda: True))
    # As a deployment does. An earlier start stands for the time that has passed until then.
    (tmp_path / "two_adds.py").write_text("\n".join(LINES).replace("Cache", "Other"))
    names._sources._started_at -= 1
    frames = [
        StackFrame("add", file, CACHE),
        StackFrame("add", file, AUDIT),
        StackFrame("<lambda>", file, AUDIT),
    ]
    found = [frame.function for frame in names.qualify(frames)]
    assert found == ["Cache.add", "Audit.add", "Audit.add.<locals>.<lambda>"]

    processes.end(process)
    assert names.qualify(frames) == frames
