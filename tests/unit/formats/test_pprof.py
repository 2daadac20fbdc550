"""The pprof export. `go tool pprof` reads every field, which checks our .proto's field numbers."""

import gzip
import re
import subprocess
from collections import Counter
from datetime import UTC, datetime

import pytest
from hypothesis import given

from fleetprof.common.text import printable
from fleetprof_protos.v1 import pprof_pb2
from support.processes import clean_environment, require_program
from support.profiles import MAIN, build, profiles, render, seeded, shop, weights_by_stack


@pytest.fixture
def go_pprof(tmp_path):
    """Gives the lines that `go tool pprof` prints for a profile, with runs of spaces collapsed."""
    go = require_program("go")

    def run(profile, *flags):
        file = tmp_path / "profile.pb.gz"
        file.write_bytes(render("pprof", profile))
        done = subprocess.run(
            [go, "tool", "pprof", *flags, file],
            # Newer Go versions compile pprof on first use, which with cgo would need a C compiler.
            env=clean_environment(TZ="UTC", CGO_ENABLED=0),
            capture_output=True,
            text=True,
        )
        assert (done.returncode, done.stderr) == (0, "")
        return [" ".join(line.split()) for line in done.stdout.splitlines()]

    return run


def test_pprof_ranks_the_functions(go_pprof):
    assert go_pprof(shop(), "-top", "-lines")[-5:] == [
        "600ms 60.00% 60.00% 600ms 60.00% dedupe /srv/shop/pricing.py:7",
        "300ms 30.00% 90.00% 300ms 30.00% loads /usr/lib/python3.12/json/__init__.py:346",
        "100ms 10.00% 100% 700ms 70.00% checkout /srv/shop/views.py:20",
        "0 0% 100% 700ms 70.00% <module> /srv/shop/main.py:3",
        "0 0% 100% 300ms 30.00% sync /srv/shop/jobs.py:11",
    ]


def test_pprof_reads_the_header_counts_and_labels(go_pprof):
    profile = shop()
    profile.started_at = datetime(2024, 5, 6, 7, 8, 9, tzinfo=UTC)
    lines = go_pprof(profile, "-raw")
    assert {
        "Comment: cpu profile of pid 42 on web-1",
        "Comment: Warning: The sampler fell behind.",
        "PeriodType: cpu nanoseconds",
        "Period: 10000000",
        "Time: 2024-05-06 07:08:09 +0000 UTC",
        "Duration: 1s",
    } <= set(lines)
    first_sample = lines.index("Samples:") + 2
    assert re.fullmatch(r"60 600000000: \d \d \d", lines[first_sample])
    assert lines[first_sample + 1] == "node:[web-1] pid:[42] thread:[MainThread] thread_id:[42]"
    assert lines[-1].endswith("python [FN][FL][LN]")


@pytest.mark.parametrize(
    ("kind", "sample_types"),
    [
        ("cpu", "samples/count cpu/nanoseconds"),
        ("wall", "samples/count wall/nanoseconds"),
        ("memory", "objects/count space/bytes"),
        ("stacks", "threads/count"),
    ],
)
def test_pprof_reads_the_sample_types(go_pprof, kind, sample_types):
    lines = go_pprof(build(kind, {"main": [([MAIN], 1, 1)]}), "-raw")
    assert lines[lines.index("Samples:") + 1] == sample_types


@seeded
@given(profiles())
def test_round_trip(profile):
    message = pprof_pb2.Profile.FromString(gzip.decompress(render("pprof", profile)))
    strings = message.string_table
    functions = {each.id: (strings[each.name], strings[each.filename]) for each in message.function}
    frames = {each.id: (*functions[each.line[0].function_id], each.line[0].line) for each in message.location}
    weights = Counter()
    for sample in message.sample:
        assert len(sample.value) == len(message.sample_type)
        stack = tuple(frames[location] for location in reversed(sample.location_id))
        weights[stack] += sample.value[-1] / (10**9 if profile.unit == "seconds" else 1)
    assert weights == weights_by_stack(profile, lambda f: (printable(f.function), printable(f.file), f.line))
