import runpy
from pathlib import Path

import pytest

from fleetprof_workers.probe.cpython.layout import DEBUG_COOKIE, Layout, UnknownInterpreter, layout_of, table
from support.processes import require_program
from support.pythons import builds, python_of

GENERATOR = runpy.run_path(Path(__file__).parents[4] / "tools/generate_layouts.py")


@pytest.mark.parametrize("version", builds(free_threaded=False))
def test_the_table_is_what_the_interpreters_headers_give(version):
    require_program("cc")
    for build, cells in GENERATOR["columns"](python_of(version)).items():
        assert dict(zip(GENERATOR["FIELDS"], cells, strict=True)) == table()[build]


def test_the_class_has_every_field_of_the_table():
    assert Layout._fields[2:] == tuple(GENERATOR["FIELDS"])


class Runtime:
    def __init__(self, start):
        self.data = start.ljust(1024, b"\0")

    def gather(self, regions):
        return self.data


def published(version, rest=b""):
    return Runtime(DEBUG_COOKIE + version.to_bytes(8, "little") + bytes(8) + rest)


@pytest.mark.parametrize(
    ("memory", "version", "reason"),
    [
        (Runtime(b""), 0x030710F0, "3.7.16, whose memory layout is unknown"),
        (Runtime(b""), 0x030D00F0, "damaged"),
        (published(0x031000F0), 0x031000F0, "3.16.0, whose memory layout is unknown"),
        (published(0x030F00B2), 0x030F00B2, "3.15.0b2, whose memory layout is unknown"),
        (published(0x030D00F0, b"\xff" * 1000), 0x030D00F0, "damaged"),
    ],
)
def test_an_unknown_interpreter_is_refused_with_the_reason(memory, version, reason):
    with pytest.raises(UnknownInterpreter, match=reason):
        layout_of(memory, 0, version)
