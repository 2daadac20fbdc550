"""Kind `stacks`: every thread's stack at one moment."""

import asyncio
import time

from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode, WarningCode
from fleetprof.profile.frames.idle import past_lock_wrappers
from fleetprof.profile.model import Dump, Process, Run, Segment, Thread
from fleetprof_workers.agent.capture.context import Capture
from fleetprof_workers.agent.preflight import checks
from fleetprof_workers.agent.process.sources import takes_a_lock
from fleetprof_workers.agent.process.target import Target
from fleetprof_workers.agent.process.threads import ThreadState, ThreadWatch
from fleetprof_workers.agent.samplers.pyspy import stalls
from fleetprof_workers.agent.samplers.pyspy.output import DumpedThread
from fleetprof_workers.agent.samplers.pyspy.planner import estimate_cost, pause_of

Snapshot = dict[int, tuple[ThreadState, str | None]]


async def capture_stacks(capture: Capture) -> None:
    began = time.monotonic()
    capture.began_at(began)
    if not capture.options.subprocesses:
        capture.profile.processes.append(await _dump(capture, capture.target))
    else:
        # py-spy's own --subprocesses dumps only the parent, and would bypass the locks and the policy.
        members = list(capture.new_members(set()))
        if len(members) > capture.node.settings.max_subprocesses:
            del members[capture.node.settings.max_subprocesses :]
            capture.skip_for_limit()
        outcomes = await asyncio.gather(*(_dump(capture, m) for m in members), return_exceptions=True)
        for member, outcome in zip(members, outcomes, strict=True):
            if isinstance(outcome, Process):
                capture.profile.processes.append(outcome)
            elif isinstance(outcome, FleetprofError) and any(isinstance(o, Process) for o in outcomes):
                capture.skip(member.pid, outcome)
            else:
                raise outcome
        if not members:
            raise checks.not_python(capture.target)
    capture.profile.elapsed = time.monotonic() - began


async def _dump(capture: Capture, target: Target) -> Process:
    node, options = capture.node, capture.options
    async with node.dump_slots.hold(capture.stop, in_batch=capture.in_batch):
        watch = ThreadWatch(target)
        # Taken first: a pause wakes every thread, and would leave them all looking busy.
        before = watch.snapshot()
        with node.locks.try_hold(target) as lock:
            obstacle = _obstacle(capture, target, lock, before)
            native = options.native and not obstacle and node.pyspy.knows_thread_ids(target)
            try:
                dumped = await node.pyspy.dump(
                    target, lock=None if obstacle else lock, native=native, with_locals=options.locals
                )
            except FleetprofError as error:
                if error.code != ErrorCode.TARGET_UNSAFE:
                    raise
                obstacle, native = f"it {stalls.REASON}", False
                dumped = await node.pyspy.dump(target, with_locals=options.locals)

    cost = estimate_cost([len(thread.frames) for thread in dumped], gil_only=False, native=native)
    capture.add_pause(target, 0.0 if obstacle else pause_of(cost))
    if obstacle:
        moving = any(state.state not in "Tt" for state, _ in before.values())
        capture.warn(
            WarningCode.TORN_STACKS if moving else WarningCode.TARGET_STOPPED,
            f"Pid {target.pid} was read without pausing it, because {obstacle}."
            + (" The stack of a running thread may mix frames from different moments." if moving else ""),
        )
    if options.native and not native:
        why = obstacle or "the agent can't enter its PID namespace"
        capture.warn(WarningCode.NATIVE_UNAVAILABLE, f"Pid {target.pid} has no native frames, because {why}.")

    process = capture.new_process(target)
    process.segments = [Segment(mode="nonpausing" if obstacle else "pausing", elapsed=0.0, ticks=1)]
    process.threads = build_threads(capture, watch, dumped, before)
    for thread in process.threads:
        assert thread.dump
        thread.runs = [Run(thread.dump.stack, 1, 1.0)]
    if waits := [(t, t.dump.stack) for t in process.threads if t.dump and t.dump.activity == "lock"]:
        await asyncio.to_thread(mark_lock_waits, capture, target, waits)
    return process


def _obstacle(capture: Capture, target: Target, lock: int | None, states: Snapshot) -> str | None:
    """Why this dump won't pause the target."""
    if capture.options.sampling == "nonpausing":
        return "the request said so"
    if lock is None:
        return "another capture of it is running"
    if reason := target.reason_not_to_pause():
        return f"it {reason}"
    if any(state.state == "D" for state, _ in states.values()):
        return f"it {stalls.REASON}"
    return None


def build_threads(
    capture: Capture, watch: ThreadWatch, dumped: list[DumpedThread], states: Snapshot
) -> list[Thread]:
    threads = []
    for one in dumped:
        thread_id = one.kernel_id or watch.kernel_id(one.pthread_id)
        dump = Dump(
            stack=capture.table.stack(one.frames), active=one.active, owns_gil=one.owns_gil, locals=one.locals
        )
        if thread_id in states:
            (dump.state, dump.activity), dump.wait_channel = states[thread_id]
            # py-spy calls a thread active whenever it can't find its state.
            dump.active = dump.state == "R" or (one.active and one.owns_gil and dump.activity == "gil")
        # Threads have names only once the program has imported `threading`.
        name = one.name or ("MainThread" if thread_id == watch.main_thread_id else "")
        threads.append(Thread(thread_id=thread_id, name=name, dump=dump))
    return threads


def mark_lock_waits(capture: Capture, target: Target, waits: list[tuple[Thread, int]]) -> None:
    """Given threads that wait on a futex and the stack that each waits in, marks those that take a lock."""
    profile = capture.profile
    verdicts: dict[int, bool] = {}
    for thread, stack in waits:
        in_python = [frame for frame in profile.frames_of(stack) if frame.file.endswith(".py")]
        if not in_python:
            continue
        innermost = capture.table.frame(past_lock_wrappers(in_python)[-1])
        if innermost not in verdicts:
            verdicts[innermost] = takes_a_lock(target, profile.frames[innermost])
        if verdicts[innermost]:
            thread.lock_frame = innermost
