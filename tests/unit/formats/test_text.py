import pytest

from fleetprof.common.text import printable
from fleetprof.formats.shared.wording import quality_in_words
from fleetprof.model.summary import Quality
from support.profiles import AWKWARD_NAMES, MAIN, build, dump, named, render, shop


def text(profile):
    return render("text", profile).decode()


def test_a_profile():
    assert text(shop()).splitlines() == [
        "dedupe (shop/pricing.py:7) takes 60% of the CPU time.",
        "    Next: fleetprof show the-id --lines dedupe",
        "",
        "Warning: The sampler fell behind.",
        "",
        "Your code (each function with all that it calls)",
        "  60.0%  0.60 s  dedupe (shop/pricing.py:7)",
        "  30.0%  0.30 s  sync (shop/jobs.py:11), 100% of it in json.loads",
        "",
        "Top functions",
        "   self  self time  total  function",
        "  60.0%     0.60 s  60.0%  dedupe (shop/pricing.py:7)",
        "  30.0%     0.30 s  30.0%  loads (json/__init__.py:346), called from sync (shop/jobs.py:11)",
        "  10.0%     0.10 s  70.0%  checkout (shop/views.py:20)",
        "",
        "cpu profile of pid 42 on web-1",
        "python main.py",
        "1.00 s of CPU time in 100 samples. Sampled for 1.0 s at 100 Hz, without pausing the process.",
        "Id: the-id",
    ]


def test_a_dump_reads_like_py_spy():
    assert text(dump()).splitlines() == [
        "Process 42: python main.py",
        "Python v3.12.1",
        "Node web-1",
        "",
        'Thread 42 (active+gil): "MainThread"',
        "    dedupe (shop/pricing.py:7)",
        "        Locals:",
        "            rows: [1, 2]",
        "    <module> (shop/main.py:3)",
        'Thread 43 (idle): "jobs" [sleeping, wait channel futex_wait, waits for a lock, blocked]',
        "    loads (json/__init__.py:346)",
        "    sync (shop/jobs.py:11)",
        "",
        "Thread jobs waits for a lock in json.loads, called from sync (shop/jobs.py:11).",
        "    Next: fleetprof wall --pid 42 --node web-1",
        "",
        "Warning: A stack may be torn.",
        "",
        "stacks of pid 42 on web-1",
        "python main.py",
        "2 threads at one moment.",
        "Id: the-id",
    ]


def test_each_thread_of_a_dump_is_under_its_own_process():
    lines = text(build("stacks", {"": [([MAIN], 1, 1)]}, pids=(1, 2))).splitlines()
    assert [line for line in lines if line.startswith(("Process", "Thread"))] == [
        "Process 1: python main.py",
        "Thread 1 (active+gil)",
        "Process 2: python main.py",
        "Thread 2 (active+gil)",
    ]


def test_memory_is_in_bytes():
    output = text(build("memory", {"MainThread": [([MAIN], 3, 5 * 2**20)]}))
    assert "5.0 MiB at the peak, in 3 allocations. Traced for 1.0 s." in output


def test_quality_reports_a_low_rate_and_an_early_end():
    quality = Quality(sampling="pausing", rate=100, achieved_rate=61, elapsed=4, partial=True)
    assert quality_in_words(quality) == (
        "Sampled for 4.0 s at 61 Hz of the 100 Hz intended, pausing the process for each sample. "
        "The result is incomplete."
    )


@pytest.mark.parametrize("kind", ["cpu", "stacks"])
@pytest.mark.parametrize("name", AWKWARD_NAMES)
def test_names_add_no_lines(name, kind):
    output = text(named(name, kind))
    assert printable(name) in output
    assert len(output.splitlines()) == len(text(named("plain", kind)).splitlines())
