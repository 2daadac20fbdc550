"""The first lines of an answer name the cause as a fault, and a healthy twin's answer has no fault."""

import re
import signal
from functools import partial

import pytest

from fleetprof.formats.brief import brief_text
from fleetprof.profile.narrow import narrow
from fleetprof.profile.summary.summarize import summarize
from support.postgres import postgres
from support.processes import Processes
from support.waiting import wait_for

DUMP, PROFILE = ("stacks", 1.0, {}), ("cpu", 1.0, {})
# A crowded machine gives fewer, and then nothing is claimed.
ENOUGH_SAMPLES = 20
# The case, its capture, the one fault, and what the answer says, in that order.
CASES = [
    (
        "futures",
        ("wall", 0.7, {}),
        "threads_waiting",
        ["4 threads stayed blocked", "Future.result", "settle_payment"],
    ),
    ("nested_jobs", DUMP, "possible_deadlock", ["2 threads fill the thread pool", "resize_all", "same pool"]),
    ("pipe", DUMP, "possible_deadlock", ["collect_rows", "full pipe"]),
    ("imports", DUMP, "possible_deadlock", ["load_codec", "the import of codec_"]),
    ("children", DUMP, "tasks_waiting", ["12 tasks wait", "quote", "Victims: 6 tasks", "best_quote"]),
    (
        "connections",
        DUMP,
        "tasks_waiting",
        ["2 tasks hold the pool's", "monthly_report", "Victims: 6", "health_check"],
    ),
    ("threads", DUMP, "tasks_waiting", ["2 threads fill the thread pool", "render_invoice", "). Victims: 6"]),
    (
        "database",
        ("stacks", 1.0, {"repeat": 3, "interval": 1}),
        "threads_waiting",
        ["stayed blocked", "reserve_seat"],
    ),
    ("stopped", DUMP, "process_stopped", ["is stopped", "kill -CONT"]),
    # These two use a whole core, so they start last.
    ("gil", DUMP, "gil_held", ["checker keeps the GIL", "check_address", "Victims:", "record_visit"]),
    ("spinning", PROFILE, "loop_spinning", ["spins", "_deliver_cancellation", "tail_log"]),
]


@pytest.fixture(scope="module")
def answers(agent, tmp_path_factory):
    """A capture of a blocked process takes a second or more, so they overlap."""
    with postgres() as url, Processes() as started:
        env, calls = {"FOLDER": tmp_path_factory.mktemp("causes"), "DATABASE_URL": url}, {}
        for cases in (CASES[:-2], CASES[-2:]):
            captures = {(name, twin): capture for name, capture, *_ in cases for twin in ("", "healthy")}
            for key, target in started.targets("causes", captures, env=env).items():
                if key == ("stopped", ""):
                    target.send_signal(signal.SIGSTOP)
                kind, seconds, options = captures[key]
                calls[key] = target, agent.begin(kind, target.pid, seconds, **options)
        profiles = {}
        for key, (target, call) in calls.items():
            captured = agent.collect(*call)
            if key == ("spinning", "") and captured.summary.samples < ENOUGH_SAMPLES:
                captured = wait_for(partial(well_sampled, agent, target.pid), "a core for it", 60)
            profiles[key] = captured.profile
            target.kill()
    return {key: summarize(narrow(each, fold_idle=each.kind == "wall")) for key, each in profiles.items()}


def well_sampled(agent, pid):
    captured = agent.capture("cpu", pid, 3.0)
    return captured.summary.samples >= ENOUGH_SAMPLES and captured


def faults(summary):
    """Whether the node is crowded depends on the other tests."""
    return [each.code for each in summary.findings if each.fault and each.code != "cpu_starved"]


@pytest.mark.parametrize(("name", "code", "phrases"), [(name, *rest) for name, _, *rest in CASES])
def test_the_first_lines_name_the_cause_and_then_its_victims(answers, name, code, phrases):
    opening = " ".join(brief_text(answers[name, ""]).splitlines()[:3])

    assert faults(answers[name, ""]) == [code], opening
    assert re.search(".*".join(map(re.escape, phrases)), opening), opening


@pytest.mark.parametrize("name", [case[0] for case in CASES])
def test_a_healthy_twin_has_no_fault(answers, name):
    assert faults(answers[name, "healthy"]) == []


def test_a_dump_marks_the_root_and_its_victims(answers):
    threads = answers["gil", ""].threads

    assert [thread.name for thread in threads if thread.blame == "root"] == ["checker"]
    assert [thread.blame for thread in threads if "repeat" in thread.name] == ["victim"] * 3


def test_a_pools_jobs_are_counted_once(answers):
    [finding] = (each for each in answers["threads", ""].findings if each.code == "tasks_waiting")
    assert [each["function"] for each in finding.evidence["past"]] == ["render_invoice"] * 2


def test_waking_is_not_progress(answers):
    stuck, healthy = (answers["database", twin].movement for twin in ("", "healthy"))
    assert (len(stuck.unmoved), len(healthy.unmoved)) == (1, 0)


@pytest.mark.ci
def test_a_driver_that_polls_in_compiled_code_has_not_moved(agent, processes, tmp_path):
    targets = processes.targets("causes", [("sqlite",), ("sqlite", "healthy")], env={"FOLDER": tmp_path})

    def unmoved():
        calls = [agent.begin("stacks", each.pid, repeat=2, interval=0.6) for each in targets.values()]
        stuck, healthy = (agent.collect(*call).summary.movement.unmoved for call in calls)
        assert healthy == []
        return stuck

    assert [each.function for each in wait_for(unmoved, "its wait to be seen as a poll")] == ["add_entry"]


@pytest.mark.ci
def test_a_task_that_polls_without_a_pause_spins_the_loop(agent, processes):
    pid = processes.target("causes", "polling_task").pid
    finding = wait_for(lambda: agent.capture("cpu", pid, 1.0).findings.get("loop_spinning"), "the finding")

    assert finding.evidence["function"] == "await_config"
