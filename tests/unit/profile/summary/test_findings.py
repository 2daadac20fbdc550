from dataclasses import replace

import pytest

from fleetprof.common.source_paths import is_application, short_path
from fleetprof.profile.model import Dump, Profile, ProfiledProcess, Segment, Thread, UnprofiledChild
from fleetprof.profile.samples import SampleRun, StackFrame
from fleetprof.profile.stack_table import StackTable
from fleetprof.profile.summary.summarize import summarize

LIBRARY = "/usr/lib/python3.12"
WAIT = StackFrame("Condition.wait", f"{LIBRARY}/threading.py", 355)
MAIN = StackFrame("main", "/srv/app.py", 1)


class Case:
    """A process that was sampled for 10 s. Each thread's `seconds` are by innermost frame."""

    def __init__(self, kind="cpu", unit="seconds", cpu_seconds=10.0, **fields):
        segment = Segment(mode="pausing", elapsed=10, rate=100, ticks=1000)
        self.process = ProfiledProcess(pid=1, segments=[segment], cpu_seconds=cpu_seconds)
        self.profile = Profile(kind=kind, unit=unit, elapsed=10, processes=[self.process], **fields)
        self.table = StackTable(self.profile)

    def thread(self, seconds, samples_each=100, **fields):
        runs = [
            SampleRun(self.table.stack([MAIN, frame]), samples_each, spent)
            for frame, spent in seconds.items()
        ]
        self.process.threads.append(Thread(thread_id=len(self.process.threads) + 1, runs=runs, **fields))
        return self

    def findings(self):
        return {finding.code: finding for finding in summarize(self.profile).findings}


def own(name):
    return StackFrame(name, "/srv/app.py", 7)


def spread(total):
    return {own(f"step{n}"): total / 4 for n in range(4)}


@pytest.mark.parametrize("kind", ["cpu", "wall", "gil"])
def test_a_healthy_process_has_no_findings(kind):
    case = Case(kind, cpu_seconds=6).thread(spread(6), readings={"running": 60, "gil": 5, "other": 35})
    case.thread({WAIT: 10} if kind == "wall" else {}, readings={"lock": 100})

    assert case.findings() == {}


def test_idle_says_where_it_waits():
    case = Case(cpu_seconds=0.03)
    case.thread(
        {}, name="MainThread", dump=Dump(stack=case.table.stack([MAIN, WAIT]), active=False, owns_gil=False)
    )
    (finding,) = case.findings().values()

    assert finding.code == "idle"
    assert "waits in Condition.wait, called from main" in finding.detail
    assert "idle" not in Case(cpu_seconds=0.3).thread(spread(0.3)).findings()
    assert "idle" not in Case(cpu_seconds=None).thread({}).findings()


def test_busy_children_are_named_only_if_they_do_most_of_the_work():
    for cpu_seconds, expected in ((0, [2]), (5, None)):
        case = Case(cpu_seconds=cpu_seconds)
        case.process.children = [
            UnprofiledChild(pid=2, command="a", cpu_seconds=9),
            UnprofiledChild(pid=3, command="b", cpu_seconds=0),
        ]
        finding = case.findings().get("busy_children")
        assert (finding and [child["pid"] for child in finding.evidence["children"]]) == expected


def test_gil_contention_needs_enough_readings():
    def contended(readings):
        return Case().thread(spread(5), readings=readings).thread(spread(5), readings=readings).findings()

    assert contended({"running": 50, "gil": 50})["gil_contention"].evidence["mean_waiting_threads"] == 1
    assert contended({"running": 1, "gil": 1}) == {}


@pytest.mark.parametrize(("waited", "is_blamed"), [(0.1, True), (9.0, False)])
def test_the_gil_is_not_blamed_while_its_holder_waits_for_a_core(waited, is_blamed):
    readings = {"running": 50, "gil": 50}
    case = Case(cpu_seconds=1.0)
    case.process.run_queue_seconds = waited
    found = case.thread(spread(5), readings=readings).thread(spread(5), readings=readings).findings()

    assert ("gil_contention" in found, "cpu_starved" in found) == (is_blamed, not is_blamed)


def test_lock_wait_needs_a_line_that_takes_a_lock_and_a_real_share():
    def waiting(share):
        case = Case("wall")
        readings = {"lock": share, "running": 100 - share}
        return case.thread(spread(10), readings=readings, lock_frame=case.table.frame(own("save"))).findings()

    evidence = waiting(80)["lock_wait"].evidence
    assert (evidence["function"], evidence["waiting_share"]) == ("save", 0.8)
    assert waiting(5) == {}


def test_a_hot_library_function_is_traced_to_its_caller():
    decode = StackFrame("decode", f"{LIBRARY}/json/decoder.py", 337)
    detail = Case().thread({decode: 7, own("rest"): 3}).findings()["hot_function"].detail

    assert detail == "main (/srv/app.py:1) takes 100% of the CPU time, 70% of it in json.decoder.decode."


def test_no_function_is_hot_on_few_samples_or_little_cpu():
    assert Case().thread({own("f"): 9}, samples_each=5).findings() == {}
    assert Case(cpu_seconds=0.4).thread({own("f"): 0.4}).findings() == {}


def test_parked_threads_are_pointed_out_only_where_they_hide_another():
    case = Case("wall").thread({WAIT: 10}).thread({WAIT: 10})
    assert case.findings() == {}
    assert case.thread({own("query"): 10}).findings()["parked_threads"].evidence == {
        "parked": 2,
        "threads": 3,
    }


@pytest.mark.parametrize(("leaks", "code"), [(True, "leak"), (False, "large_allocation")])
def test_the_top_allocator_is_named_when_it_is_large(leaks, code):
    assert list(Case("memory", "bytes", leaks=leaks).thread({own("cache"): 2**24}).findings()) == [code]
    assert Case("memory", "bytes", leaks=leaks).thread({own("cache"): 2**10}).findings() == {}


@pytest.mark.parametrize(
    ("file", "application", "short"),
    [
        ("/srv/shop/views/cart.py", True, "views/cart.py"),
        ("/srv/.venv/lib/python3.12/site-packages/flask/app.py", False, "flask/app.py"),
        (f"{LIBRARY}/json/decoder.py", False, "json/decoder.py"),
        ("/srv/.venv/bin/gunicorn", False, "bin/gunicorn"),
        ("<string>", False, "<string>"),
        ("<ipython-input-3>", True, "<ipython-input-3>"),
        ("libc.so.6", False, "libc.so.6"),
        ("<frozen runpy>", False, "<frozen runpy>"),
    ],
)
def test_the_applications_code_is_told_by_its_path(file, application, short):
    assert (is_application(file), short_path(file)) == (application, short)


@pytest.mark.parametrize(("kind", "codes"), [("cpu", ["mostly_waiting"]), ("wall", [])])
def test_a_process_in_which_requests_wait_is_not_called_idle(kind, codes):
    case, request = (
        Case(kind, cpu_seconds=0.0),
        StackFrame("Flask.wsgi_app", f"{LIBRARY}/site-packages/flask/app.py", 9),
    )
    stack = case.table.stack([request, own("view")])
    case.thread({}, dump=Dump(stack=stack, active=False, owns_gil=False))

    assert [(each.code, each.fault) for each in case.findings().values()] == [(code, False) for code in codes]


@pytest.mark.parametrize(("waited", "throttled", "is_fault"), [(4, 0, False), (0, 6, True), (20, 0, True)])
def test_a_shortage_of_cpu_comes_last_and_is_a_fault_only_if_it_is_large(waited, throttled, is_fault):
    case = Case(cpu_seconds=4).thread({own("f"): 4})
    case.process.run_queue_seconds, case.process.throttled_seconds = waited, throttled

    assert [(each.code, each.fault) for each in case.findings().values()] == [
        ("hot_function", True),
        ("cpu_starved", is_fault),
    ]


def test_children_that_the_batch_has_too_are_not_pointed_to():
    case = Case(cpu_seconds=0)
    case.process.children = [UnprofiledChild(pid=2, command="a", cpu_seconds=9)]
    case.profile.processes.append(replace(case.process, pid=2, children=[]))

    assert "busy_children" not in case.findings()
