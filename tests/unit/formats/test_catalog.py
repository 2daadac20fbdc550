import gzip
import subprocess
import sys

import pytest

from fleetprof.common.errors import RequestRefused
from fleetprof.common.text import printable
from fleetprof.formats.catalog import RENDERERS
from fleetprof.model.formats import FORMATS, format_for_path
from fleetprof.profile.model import Profile
from fleetprof.profile.narrow import narrow
from support.profiles import AWKWARD_NAMES, UNITS, deep, idle, named, render, shop


def readable(name, profile):
    output = render(name, profile)
    return gzip.decompress(output).decode(errors="ignore") if name == "pprof" else output.decode()


@pytest.mark.parametrize(
    ("path", "name"),
    [
        *((f"out{format.extension}", name) for name, format in FORMATS.items() if format.by_extension),
        ("CPU.SVG", "svg"),
        ("a.svg/b.htm", "html"),
        ("cpu.json", "speedscope"),
        ("cpu.speedscope", "speedscope"),
        ("cpu.folded", "collapsed"),
        ("cpu.pprof", "pprof"),
        ("heap.memray", "memray"),
    ],
)
def test_the_extension_picks_the_format(path, name):
    assert format_for_path(path) == name


@pytest.mark.parametrize("path", ["cpu.png", "svg", "cpu.gz", ""])
def test_an_unknown_extension_is_refused_with_the_known_ones(path):
    with pytest.raises(RequestRefused) as refusal:
        format_for_path(path)
    assert refusal.value.code == "invalid_request"
    assert ".svg" in refusal.value.remedy


def test_what_clients_and_agents_import_stays_light():
    program = (
        "import sys, fleetprof.model.formats, fleetprof.formats.shared.wording, fleetprof.formats.speedscope;"
        "print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert {"jinja2", "google.protobuf", "fleetprof.formats.catalog"}.isdisjoint(loaded)


@pytest.mark.parametrize("name", RENDERERS)
@pytest.mark.parametrize("kind", ["cpu", "memory", "stacks"])
def test_a_very_deep_stack_keeps_its_innermost_frame(name, kind):
    assert "level1999" in readable(name, deep(kind))


@pytest.mark.parametrize("name", sorted(set(RENDERERS) - {"collapsed", "speedscope", "trace"}))
def test_an_idle_profile_shows_its_findings_and_warnings(name):
    output = readable(name, idle())
    assert "The process was idle" in output
    assert "The sampler fell behind." in output


@pytest.mark.parametrize("name", RENDERERS)
def test_a_profile_of_no_process_renders(name):
    for kind, unit in UNITS.items():
        assert bool(render(name, Profile(kind=kind, unit=unit))) == (name != "collapsed")


@pytest.mark.parametrize("name", RENDERERS)
def test_what_narrowing_left_out_is_not_exported(name):
    output = readable(name, narrow(shop(), thread="jobs"))
    assert "loads" in output
    assert "dedupe" not in output


@pytest.mark.parametrize("name", sorted(set(RENDERERS) - {"pprof"}))
@pytest.mark.parametrize("kind", ["cpu", "stacks"])
def test_output_is_safe_on_a_terminal(name, kind):
    for awkward in AWKWARD_NAMES:
        output = readable(name, named(awkward, kind)).replace("\n", "")
        assert printable(output) == output
    assert "größe_测试_🔥" in readable(name, named("größe_测试_🔥", kind))
