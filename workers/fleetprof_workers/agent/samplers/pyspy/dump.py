"""A stack dump by py-spy, joined with the kernel's view of each thread."""

from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode, WarningCode
from fleetprof.profile.model import Dump, ProfiledProcess, Segment, Thread
from fleetprof_workers.agent.capture.context import Capture
from fleetprof_workers.agent.process.target import TargetProcess
from fleetprof_workers.agent.samplers.base import DumpPause, dump_pause
from fleetprof_workers.agent.samplers.pyspy import long_pauses
from fleetprof_workers.agent.samplers.pyspy.output import DumpedThread
from fleetprof_workers.agent.samplers.pyspy.program import PySpy
from fleetprof_workers.agent.samplers.pyspy.results import warn_torn
from fleetprof_workers.agent.samplers.pyspy.threads import KernelState, ThreadWatch

_STUCK = DumpPause(obstacle=f"it {long_pauses.REASON}")

Snapshot = dict[int, tuple[KernelState, str | None]]


async def dump_process(pyspy: PySpy, capture: Capture, target: TargetProcess) -> ProfiledProcess:
    options = capture.options
    no_native = await pyspy.obstacle_to_native(target) if options.native else None
    watch = ThreadWatch(target)
    # Taken first: a pause wakes every thread, and would leave them all looking busy.
    before = watch.snapshot()
    watch.read()
    with dump_pause(capture, target) as pause:
        if pause.pauses and any(state.state == "D" for state, _ in before.values()):
            pause = _STUCK
        native = options.native and pause.pauses and not no_native
        try:
            dumped, paused = await pyspy.dump(
                target, lock=pause.lock, native=native, with_locals=options.locals
            )
        except FleetprofError as error:
            if error.code != ErrorCode.TARGET_UNSAFE:
                raise
            pause, native, paused = _STUCK, False, long_pauses.DUMP_SECONDS
            dumped = (await pyspy.dump(target, with_locals=options.locals)).threads

    capture.add_pause(target, paused)
    watch.read()
    could_not_pause = pause.obstacle and any(state.state == "R" for state, _ in before.values())
    if could_not_pause or (not pause.pauses and watch.any_has_worked()):
        warn_torn(capture, target, pause.obstacle)
    if native and target.is_alive():
        # The dump may have found that a security policy forbids what it needed.
        no_native = await pyspy.obstacle_to_native(target)
    if options.native and (lack := pause.obstacle or no_native):
        detail = f"Pid {target.pid} has no native frames, because {lack}."
        capture.warn(WarningCode.NATIVE_UNAVAILABLE, detail)

    process = capture.new_process(target)
    process.segments = [Segment(mode=pause.mode, elapsed=0.0, ticks=1)]
    process.threads = build_threads(capture, watch, dumped, before)
    if not pyspy.obstacle_to_thread_states(target, pausing=pause.pauses):
        _correct_stale_states(watch, dumped, process.threads)
    return process


def _correct_stale_states(watch: ThreadWatch, dumped: list[DumpedThread], threads: list[Thread]) -> None:
    """py-spy takes a while to start. For a thread that has worked since, its own reading is the fresher."""
    for one, thread in zip(dumped, threads, strict=True):
        dump = thread.dump
        if dump and watch.has_worked(thread.thread_id) and dump.active != one.active:
            dump.active, dump.state = one.active, "R" if one.active else "S"
            dump.activity, dump.wait_channel = "running" if one.active else None, None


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
