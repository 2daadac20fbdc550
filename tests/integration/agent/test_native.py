"""Native frames, on a C library whose chains of calls are known."""

import os
import random
import re
import subprocess
from collections import Counter

import pytest

from fleetprof.formats.shared.answer import statements
from fleetprof_workers.probe import arch
from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.native.tables.client import Tables
from support.inspected import inspect_process
from support.native import CHAINS, WITHOUT_PERF_EVENTS, chain_of, compile_chain, shares_of_chains
from support.processes import descendants_named, require, require_root, script
from support.pythons import builds, python_of
from support.samplers import assert_left_running
from support.waiting import wait_for

CORES = sorted(os.sched_getaffinity(0))
HUNG = ["main", "first", "outer", "middle", "back", "hang", "take"]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    return compile_chain(tmp_path_factory.mktemp("chain"))


@pytest.fixture
def far_agent(agent_with):
    """It can't borrow the first core."""
    require(CORES[1:], "two cores")
    return agent_with("--cpu-budget", 1, prefix=("taskset", "-c", CORES[-1]))


def hung(processes, library, mode="hang", **options):
    pid = processes.target("native_chain", library, mode, **options).pid
    states = lambda: {procfs.stat(pid, each).state for each in procfs.thread_ids(pid)}  # noqa: E731
    wait_for(lambda: states() == {"S"}, "its threads to sleep")
    return pid


def switches(pid):
    return [procfs.status(pid, each)["voluntary_ctxt_switches"] for each in procfs.thread_ids(pid)]


@pytest.mark.parametrize("version", builds())
def test_native_frames_stand_under_the_right_python_frames_with_no_stop(agent, processes, library, version):
    pid = processes.target("native_chain", library, "work", python=python_of(version), favoured=True).pid
    before = procfs.status(pid)["voluntary_ctxt_switches"]
    captured = agent.capture("cpu", pid, 1.2, native=True)
    shares, wrong = shares_of_chains(captured.profile)

    assert wrong <= 0.01
    assert min(shares) > 0.15 and sum(shares) > 0.7
    assert not any(
        re.search("EvalFrame|ectorcall|_Call$", frame.function) for frame in captured.profile.frames
    )
    assert (captured.summary.quality.sampling, captured.reply.paused_seconds) == ("nonpausing", 0)
    assert procfs.status(pid)["voluntary_ctxt_switches"] == before
    assert "The hottest native function is spin (libchain.so)" in captured.findings["native_function"].detail


@pytest.mark.ci
@pytest.mark.parametrize("mode", ["work", "slow"])
def test_from_another_core_only_long_calls_get_native_frames(far_agent, processes, library, mode):
    pid = processes.target(
        "native_chain", library, mode, prefix=["taskset", "-c", CORES[0]], favoured=True
    ).pid
    chains = Counter()

    def has_enough():
        profile = far_agent.capture("cpu", pid, 1.0, native=True, rate=300).profile
        for run in profile.totals():
            chains[tuple(chain_of(profile.frames_of(run.stack)))] += run.samples
        return chains.total() > 200

    wait_for(has_enough, "200 samples", 120)
    native = {chain: count for chain, count in chains.items() if chain[-1:] == ("spin",)}

    # The frame of `middle` is larger than a sample, so it and its callers are unknown.
    assert set(native) <= {("main", "first", "back", "inner", "spin"), tuple(CHAINS[1])}
    assert mode == "work" or (len(native) == 2 and sum(native.values()) > chains.total() / 3)


def test_a_sample_is_dropped_if_the_reader_was_not_on_its_core(processes, library):
    """As when another reader holds that core. The thread then runs on, into other Python frames."""
    require(CORES[1:], "two cores")
    pid = processes.target("native_chain", library, "work", prefix=["taskset", "-c", CORES[0]]).pid

    def sample(process):
        process.read_native_stacks(Tables(), patience_seconds=0.05)
        native, thread = process.native, process.threads[pid]
        event = native.copies.event_for(thread)
        os.sched_setaffinity(0, CORES[-1:])
        assert not any(native.preempt(thread, thread.position(), event) for _ in range(20))
        os.sched_setaffinity(0, CORES[:1])
        wait_for(lambda: native.preempt(thread, thread.position(), event), "a sample on its core")

    inspect_process(pid, sample)


@pytest.mark.parametrize("flags", [(), ("-fno-omit-frame-pointer",)])
def test_a_dump_agrees_with_pystack_and_wakes_no_thread(locals_agent, processes, tmp_path, flags):
    pid = hung(processes, compile_chain(tmp_path, *flags))
    before = switches(pid)
    summary = locals_agent.capture("stacks", pid, native=True, locals=True).summary
    main, server = summary.threads

    assert switches(pid) == before
    assert chain_of(main.frames[::-1]) == HUNG
    assert (server.name, server.status, chain_of(server.frames[::-1])) == (
        "c-server",
        "idle",
        ["serve", "take"],
    )
    assert [frame.function for frame in main.frames if "marker" in (frame.locals or ())] == ["first"]
    said = " ".join(each.text for each in statements(summary))
    assert "MainThread is waiting in pthread_mutex_lock, called from take (libchain.so)" in said
    theirs = subprocess.run(
        [script("pystack"), "remote", "--native", "--no-color", str(pid)], capture_output=True, text=True
    )
    assert re.findall(r"in (\w+)\S* \(\S*libchain.so\)|native_chain.py.*in (\w+)", theirs.stdout) == [
        ("", name) if name in ("main", "first", "back") else (name, "") for name in HUNG
    ]


def test_a_signal_handler_is_under_what_it_interrupted(agent, processes, library):
    (main, _) = agent.capture("stacks", hung(processes, library, "handler"), native=True).summary.threads

    assert chain_of(main.frames[::-1]) == [*HUNG[:5], "hang_in_handler", "on_signal", "take"]


def test_a_thread_in_a_function_that_calls_nothing_has_its_callers(agent, processes, library):
    (main, _) = agent.capture("stacks", hung(processes, library, "leaf"), native=True).summary.threads

    # On arm64, only a register that the kernel doesn't show leads to the first caller.
    assert chain_of(main.frames[::-1]) == [*HUNG[:5], "hang_in_leaf", *([] if arch.IS_ARM else ["park"])]
    assert main.frames[0].function == "syscall"


def test_a_wall_profile_has_sleeping_threads_and_those_without_python(agent, processes, library):
    captured = agent.capture("wall", hung(processes, library), 0.3, native=True)
    profile = captured.profile
    chains = {t.name: [chain_of(profile.frames_of(r.stack)) for r in t.runs] for _, t in profile.threads()}

    assert chains == {"MainThread": [HUNG], "c-server": [["serve", "take"]]}
    assert captured.summary.idle_value == pytest.approx(captured.summary.total / 2, rel=0.1)


@pytest.mark.ci
@pytest.mark.parametrize("rights", [[], ["setpriv", "--bounding-set=-sys_admin,-checkpoint_restore"]])
def test_a_stripped_and_deleted_library_keeps_its_exported_names(start_agent, processes, tmp_path, rights):
    """Without those rights, the library is read from the target's memory."""
    require_root()
    library = compile_chain(tmp_path, "-s")
    pid = hung(processes, library)
    library.unlink()
    library.write_bytes(b"another file")
    main = start_agent(prefix=rights).capture("stacks", pid, native=True).summary.threads[0]

    assert chain_of(main.frames[::-1]) == [
        "<unnamed code in libchain.so>" if name in ("middle", "take") else name for name in HUNG
    ]


def test_a_pools_work_is_under_the_line_that_causes_it(agent, processes, library):
    captured = agent.capture(
        "cpu", processes.target("native_chain", library, "pool", favoured=True).pid, 1.0, native=True
    )

    assert captured.share("parallel") > 0.85
    assert captured.share("<pool thread>") > 0.15
    assert captured.summary.total == pytest.approx(captured.profile.processes[0].cpu_seconds, rel=0.05)


def test_threads_that_only_spin_are_called_that(agent, processes, library):
    pid = processes.target(
        "native_chain", library, "spinners", env={"OMP_WAIT_POLICY": "active"}, favoured=True
    ).pid
    captured = agent.capture("cpu", pid, 0.8, native=True)

    assert "pool threads of libgomp that only spin" in captured.findings["spinning_threads"].detail
    assert captured.share("serial") + captured.share("<spinning>") > 0.9
    assert captured.share("<pool thread>") == 0


def test_without_native_frames_the_library_is_still_named(agent, processes, library):
    pid = processes.target("native_chain", library, "work", favoured=True).pid
    # A thread that keeps losing its core gets no timer.
    finding = wait_for(
        lambda: (
            (found := agent.capture("cpu", pid, 1.0).findings.get("compiled_code"))
            and "library" in found.evidence
            and found
        ),
        "a library",
    )

    assert re.search(r"\d\d% in libchain", finding.detail)
    assert finding.next_command.endswith("--native")


@pytest.mark.ci
def test_where_perf_events_are_refused_a_thread_is_stopped_only_if_allowed(start_agent, processes, library):
    agent = start_agent(prefix=WITHOUT_PERF_EVENTS)
    pid = processes.target("native_chain", library, "work", favoured=True).pid
    stopped = agent.capture("cpu", pid, 0.5, native=True, rate=200)
    before = procfs.status(pid)["voluntary_ctxt_switches"]
    spared = agent.capture("cpu", pid, 0.3, native=True, sampling="nonpausing")

    shares, wrong = shares_of_chains(stopped.profile)
    assert wrong <= 0.01 and sum(shares) > 0.6
    assert stopped.summary.quality.sampling == "pausing"
    assert "refuses perf events" in stopped.warnings["target_paused"]
    assert "CAP_PERFMON" in spared.warnings["native_unavailable"]
    assert procfs.status(pid)["voluntary_ctxt_switches"] == before
    assert (
        chain_of(
            agent.capture("stacks", hung(processes, library), native=True).summary.threads[0].frames[::-1]
        )
        == HUNG
    )
    assert_left_running(pid)


@pytest.mark.ci
def test_libraries_are_parsed_without_rights_and_a_damaged_one_costs_only_its_own_frames(
    start_agent, processes, tmp_path
):
    require_root()
    agent, chance = start_agent(), random.Random(3)
    for number in range(4):
        (tmp_path / str(number)).mkdir()
        library = compile_chain(tmp_path / str(number), f"-Wl,--build-id=0x{number:08}")
        pid = hung(processes, library)
        # The sections and the symbols, which are not loaded, and then the unwind tables.
        start, size = (0x2000, 600) if number % 2 else (library.stat().st_size - 4000, 4000)
        with library.open("r+b") as file:
            for _ in range(200):
                os.pwrite(file.fileno(), chance.randbytes(1), start + chance.randrange(size))
        main = agent.capture("stacks", pid, native=True).summary.threads[0]

        assert [frame.function for frame in main.frames if frame.file.endswith(".py")] == [
            "back",
            "first",
            "main",
            "<module>",
        ]
        assert "pthread_mutex_lock" in {frame.function for frame in main.frames}
    statuses = [procfs.status(each.pid) for each in descendants_named(agent.process.pid, "fp-symbols")]
    rights = [each for each in statuses if each and not each["State"].startswith("Z")]
    assert {(each["Uid"].split()[0], int(each["CapEff"], 16), each["Seccomp"]) for each in rights} == {
        ("65534", 0, "2")
    }
