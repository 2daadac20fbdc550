import asyncio
import os
import shutil
from datetime import UTC, datetime

import pytest

from fleetprof.model.recorders import MAX_REPORTED_EXITS, ReportedExit
from fleetprof.profile.model import Profile, ProfiledProcess
from fleetprof.profile.process_exit import Exit
from fleetprof.profile.summary.summarize import summarize
from fleetprof_workers.agent.flight import deaths
from fleetprof_workers.agent.flight.exit_watch import OomKills, SigtermHandler, oom_kills_since
from fleetprof_workers.agent.flight.history import History
from fleetprof_workers.agent.flight.recorder import FlightRecorder
from fleetprof_workers.agent.flight.ring import Ring
from fleetprof_workers.agent.settings import AgentSettings
from fleetprof_workers.probe.linux import cgroups
from fleetprof_workers.probe.process.sources import Sources
from fleetprof_workers.probe.process.target import TargetProcess
from support.flight_messages import Messages

NOW, TARGET = datetime.now(UTC), TargetProcess(2**31 - 1, 0, 0, ["python", "job.py"], None)
MAIN = [("<module>", "/app/job.py", 90), ("main", "/app/job.py", 80)]
REPORT, OTHER = [*MAIN, ("report", "/app/job.py", 7)], [*MAIN, ("other", "/app/job.py", 20)]
IDLE = [*MAIN, ("Queue.get", "/usr/lib/python3.12/queue.py", 171)]
TRACEBACK = [("print_exception", "/usr/lib/python3.12/traceback.py", 9)]
CLOSING = [("close_graceful", "/usr/lib/python3.12/site-packages/gunicorn/util.py", 312)]


def finding(stacks, cpu_seconds=0.0, labels=None, handler=None, activity="other", **ended):
    """Of a process that had one stack each second, and was last seen 40 ms before its end."""
    ring, messages = Ring(), Messages()
    for second, stack in enumerate(stacks):
        progress = messages.at(second, stack, restarts=not second, activity=activity)
        progress["threads"][0] |= {"cpu_seconds": cpu_seconds, "name": "MainThread"}
        ring.add(progress)
    exit = deaths.examined(Exit(time=NOW, **ended), len(stacks) + 0.04, TARGET, ring.chunks, handler)
    process = ProfiledProcess(pid=7, exit=exit, labels=labels or {})
    return summarize(Profile(kind="wall", unit="seconds", processes=[process])).findings[0]


@pytest.mark.parametrize(
    ("stacks", "ended", "said", "certainty"),
    [
        (
            [REPORT] * 6,
            {"signal": "SIGSEGV"},
            "last seen in report (/app/job.py:7), 40 ms before it died. Wh",
            "",
        ),
        (
            [REPORT] * 6,
            {"signal": "SIGKILL"},
            "while it was in report (/app/job.py:7). It had been",
            "likely",
        ),
        ([OTHER, REPORT], {"signal": "SIGKILL"}, "SIGKILL. It was last seen in report", ""),
        ([REPORT] * 6, {"oom_killed": True}, "before it died, after at least 5 s there.", "likely"),
        (
            [REPORT, TRACEBACK],
            {"code": 1},
            "last seen in report (/app/job.py:7), 1 s before it died. Where it failed",
            "",
        ),
        # gunicorn sends SIGABRT, and kills a worker whose shutdown then takes a second.
        (
            [*[REPORT] * 3, CLOSING],
            {"signal": "SIGKILL", "missed_timeout": 2},
            "was killed by SIGKILL while it was in report",
            "likely",
        ),
        ([REPORT, IDLE], {"signal": "SIGKILL"}, "last seen waiting for work, 40 ms before it died.", ""),
    ],
)
def test_a_place_is_claimed_only_after_a_stay_and_a_kill(stacks, ended, said, certainty):
    found = finding(stacks, **ended)

    assert said in found.detail
    assert (found.fault, found.certainty) == (True, certainty or "certain")


@pytest.mark.parametrize(
    ("stacks", "cpu_seconds", "ended", "is_death"),
    [
        ([REPORT] * 8, 0, {"signal": "SIGTERM"}, True),
        ([REPORT] * 8, 1, {"signal": "SIGTERM"}, True),
        ([REPORT] * 8 + [OTHER], 0, {"code": 143}, True),
        # A loop that sleeps and wakes at one line.
        ([REPORT] * 8, 0.001, {"signal": "SIGTERM"}, False),
        ([REPORT] * 8 + [OTHER], 0, {"signal": "SIGTERM"}, False),
        ([IDLE] * 8, 0, {"signal": "SIGTERM"}, False),
        ([REPORT] * 40, 0, {"code": 0}, False),
        ([REPORT] * 8, 0, {}, False),
        ([REPORT] * 40, 0, {}, True),
    ],
)
def test_a_quiet_end_is_a_death_only_in_stuck_work(stacks, cpu_seconds, ended, is_death):
    assert finding(stacks, cpu_seconds, **ended).fault == is_death


SERVING = [*MAIN, ("BaseServer.serve_forever", "/usr/lib/python3.12/socketserver.py", 237)]
REQUEST = [
    ("BaseHTTPRequestHandler.handle_one_request", "/usr/lib/python3.12/http/server.py", 424),
    REPORT[-1],
]
SELECT = [*SERVING, ("_PollLikeSelector.select", "/usr/lib/python3.12/selectors.py", 415)]


@pytest.mark.parametrize(
    ("stacks", "is_death"),
    [
        ([REPORT] * 8, False),
        ([REPORT] * 8 + [[*REPORT, ("on_sigterm", "/app/job.py", 2)]], True),
        # The line's second call.
        ([REPORT] * 8 + [[*REPORT, ("assign", "/app/job.py", 2)]], False),
        ([SERVING + REQUEST] * 8, True),
        ([SERVING + REQUEST] * 8 + [SELECT], False),
        # Another server may have finished its last request.
        ([MAIN + REQUEST] * 8, False),
    ],
)
def test_code_0_is_a_death_only_if_the_call_was_cut_short(stacks, is_death):
    assert finding(stacks, handler=SigtermHandler(Sources(TARGET)), code=0).fault == is_death


@pytest.mark.parametrize(
    ("line", "handles", "after", "is_death"),
    [
        ("lock.acquire()", True, [], True),
        ("with self.lock:", True, [], True),
        ("lock.acquire()", True, [OTHER], False),
        ("lock.acquire()", False, [], False),
        ("lock.acquire(timeout=8)", True, [], False),
        ("producer.flush()", True, [], False),
    ],
)
def test_a_handler_ends_a_wait_for_a_lock(tmp_path, line, handles, after, is_death):
    (file := tmp_path / "job.py").write_text(line)
    handler = SigtermHandler(Sources(TargetProcess(os.getpid(), 0, 0, [], None))) if handles else None
    found = finding([[*MAIN, ("charge", str(file), 1)]] * 8 + after, 0, None, handler, "lock", code=0)

    assert (found.fault, "code 0 while it was in charge" in found.detail) == (is_death, is_death)


@pytest.mark.parametrize("cpu_seconds", [0.001, 1.0])
def test_a_thread_that_kept_running_or_waking_did_not_hang(cpu_seconds):
    assert finding([REPORT] * 10, cpu_seconds, signal="SIGKILL").detail.endswith(
        "SIGKILL. It was last seen in report (/app/job.py:7), 40 ms before it died. "
        "It had kept running or waking there for at least 9 s."
    )


def test_an_unknown_status_may_be_a_crash():
    assert "may have crashed. Its parent's log" in finding([IDLE]).detail
    assert "crashed" not in finding([IDLE], unwatched=True).detail + finding([IDLE], oom_killed=True).detail


def test_the_rank_and_the_role_are_named():
    found = finding([REPORT], labels={"rank": "3", "role": "dataloader-worker"}, code=1)

    assert found.detail.startswith("Pid 7 (dataloader-worker of rank 3) exited with code 1.")


def test_the_pods_cgroup_counts_once_the_containers_has_gone(tmp_path):
    pod, container = tmp_path / "pod", tmp_path / "pod" / "app"
    container.mkdir(parents=True)
    for folder in (pod, container):
        (folder / "memory.events").write_text("oom 9\noom_kill 2\n")
    paths = cgroups.oom_counters("0::/pod/app\n", cgroups.Mount("cgroup2", "/", str(tmp_path)))
    before = {path: count for path in paths if (count := cgroups.read_oom_counter(path))}
    (pod / "memory.events").write_text("oom 9\noom_kill 3\n")
    assert oom_kills_since(before) is None

    container.rename(tmp_path / "gone")
    container.mkdir()
    (container / "memory.events").write_text("oom_kill 0\n")
    assert oom_kills_since(before)[:2] == (f"{pod}/memory.events", 1)


@pytest.mark.parametrize(
    ("killed", "gone", "ends", "victims"),
    [
        (["small"], ["job"], {"job": {}}, []),
        (["small"], ["job"], {"job": {}, "small": {}}, ["small"]),
        (["small"], ["job", "small"], {"job": {}, "small": {"signal": "SIGKILL"}}, ["small likely"]),
        (["small", "job"], ["job"], {"job": {}, "small": {}}, ["job likely", "small"]),
        (["job"], ["job"], {"job": {"signal": "SIGKILL"}, "small": {}}, ["job likely"]),
        (["small"], ["job", "small"], {"job": {"unwatched": True}}, []),
        (["job"], [], {"job": {"unwatched": True}}, ["job"]),
    ],
)
def test_another_services_oom_kill_is_not_taken(tmp_path, killed, gone, ends, victims):
    def count(kills):
        for name in ("job", "small", ""):
            (tmp_path / name).mkdir(exist_ok=True)
            # Each service has had a kill before.
            number = 1 + kills.count(name) if name else 2 + len(kills)
            (tmp_path / name / "memory.events").write_text(f"oom_kill {number}\n")

    async def end():
        for name, ended in ends.items():
            recorder._on_exit(histories[name], Exit(time=NOW, **ended))
        await asyncio.gather(*(histories[name].examination for name in ends))

    count([])
    recorder = FlightRecorder(AgentSettings.model_construct(state_dir=tmp_path / "state"), None)
    histories = recorder._histories
    for name in ends:
        paths = cgroups.oom_counters(f"0::/{name}\n", cgroups.Mount("cgroup2", "/", str(tmp_path)))
        counts = {path: cgroups.read_oom_counter(path) for path in paths[:2]}
        histories[name] = History(TARGET, name, [], oom_counts=counts, rss_bytes=5 if name == "job" else 1)
    count(killed)
    for name in gone:
        shutil.rmtree(tmp_path / name)
    asyncio.run(end())

    found = {name: each.exit for name, each in histories.items() if each.exit.oom_killed}
    assert [name + " likely" * ("likely" in each.cause) for name, each in found.items()] == victims


def test_one_kill_goes_to_the_largest_process():
    counts = {"events": cgroups.OomCount(1, 0)}
    small, large = (History(TARGET, "", [], oom_counts=counts, rss_bytes=size) for size in (1, 2))

    assert deaths.is_oom_victim(large, OomKills("events", 1), [small, large])
    assert not deaths.is_oom_victim(small, OomKills("events", 1), [small, large])
    assert deaths.is_oom_victim(small, OomKills("events", 2), [small, large])


def test_no_crash_loop_crowds_out_an_oom_kill():
    def reported(recorder, trouble):
        return ReportedExit(recorder=recorder, process_key="k", pid=1, time=NOW, detail="", trouble=trouble)

    pending = deaths.PendingExits()
    assert sum(pending.add(reported("web", "failure")) for _ in range(16)) == deaths.MAX_EXITS
    for number in range(MAX_REPORTED_EXITS):
        pending.add(reported(f"other-{number}", "stuck"))

    assert pending.add(reported("web", "oom"))
    assert len(pending.exits) == MAX_REPORTED_EXITS
