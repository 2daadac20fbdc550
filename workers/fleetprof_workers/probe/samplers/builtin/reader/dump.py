"""Every Python thread's stack, each with the kernel's view of it at the same moment."""

import time
from contextlib import suppress

from fleetprof.common.source_paths import COLLECTOR_FRAME
from fleetprof.profile.meaning.native_code import job_call_in
from fleetprof_workers.probe.cpython.code import Frame
from fleetprof_workers.probe.cpython.layout import version_text
from fleetprof_workers.probe.cpython.memory import BadRead
from fleetprof_workers.probe.cpython.values import fingerprint_of, locals_of
from fleetprof_workers.probe.linux.activity import activity_of, wait_channel
from fleetprof_workers.probe.samplers.builtin.reader.dump_facts import ThreadFacts
from fleetprof_workers.probe.samplers.builtin.reader.inspected_process import InspectedProcess
from fleetprof_workers.probe.samplers.builtin.reader.locks import add_locks
from fleetprof_workers.probe.samplers.builtin.reader.messages import Dumped, ThreadDump
from fleetprof_workers.probe.samplers.builtin.reader.thread_stacks import ThreadStacks
from fleetprof_workers.probe.samplers.builtin.reader.threads import InspectedThread

_ATTEMPTS = 5
# The longest timer tick of common kernels.
_TICK_SECONDS = 0.01


class NotStarted(Exception):
    """The interpreter has no thread yet, or none any more."""


def python_threads(process: InspectedProcess) -> list[InspectedThread]:
    """The oldest first."""
    for attempts_left in reversed(range(_ATTEMPTS)):
        process.list_threads()
        try:
            process.match_states()
            break
        except BadRead:
            if not attempts_left:
                raise
    threads = [thread for thread in process.threads.values() if thread.states]
    if not threads:
        raise NotStarted
    return sorted(threads, key=lambda thread: (thread.thread_id < process.pid, thread.thread_id))


def probe(process: InspectedProcess) -> Dumped:
    """A dump of no thread, which shows that the interpreter can be read."""
    return _describe(process, len(python_threads(process)), [])


def _describe(process: InspectedProcess, thread_count: int, threads: list[ThreadDump]) -> Dumped:
    return Dumped(
        thread_count=thread_count,
        python=version_text(process.objects.layout.version),
        gil_disabled=process.runtime.is_gil_disabled(),
        threads=threads,
        pauses=process.copier.can_pause,
        paused_seconds=process.copier.paused_seconds,
    )


def dump(
    process: InspectedProcess,
    stacks: ThreadStacks,
    *,
    pause: bool,
    with_locals: bool = False,
    with_native: bool = False,
) -> Dumped:
    """It also fills `stacks`. Without `with_native`, native stacks serve only to name a job's waits."""
    threads = python_threads(process)
    if with_native:
        threads += [thread for thread in process.threads.values() if not thread.states]
    names, facts = process.names(threads), ThreadFacts(process, with_values=with_locals)
    found: dict[InspectedThread, ThreadDump] = {}
    schedstats: dict[InspectedThread, bytes] = {}

    def take(thread: InspectedThread) -> None:
        with suppress(ProcessLookupError):
            schedstats[thread] = thread.schedstat()
            if dumped := _dump_thread(process, thread, stacks, facts, pause=pause, with_locals=with_locals):
                found[thread] = dumped | {"name": names.get(thread, "")}

    waiting_for_core = []
    for thread in threads:
        with suppress(ProcessLookupError):
            position = thread.position()
            if position.may_be_running and not position.on_core:
                waiting_for_core.append(thread)
            else:
                take(thread)
    # The kernel may have missed such a thread's arrival on its core. After a timer tick, its run time tells.
    if waiting_for_core:
        time.sleep(_TICK_SECONDS)
    for thread in waiting_for_core:
        take(thread)
    # Threads that take turns at a lock can each be read while it waits, which would look like a deadlock.
    for _ in range(_ATTEMPTS):
        woken = [t for t in found if found[t]["activity"] == "lock" and _has_run(t, schedstats[t])]
        for thread in woken:
            take(thread)
        if not woken:
            break
    add_locks(process, found, stacks)
    facts.finish(found)
    for thread, dumped in found.items():
        # Unwinding loads a library's tables, so without `with_native` it is kept to the likely waiters.
        is_wanted = with_native or dumped["state"] == "R" or thread.thread_id == process.pid
        if (
            process.native
            and is_wanted
            and dumped["frames"] is not None
            and (reading := facts.reading_of(thread))
        ):
            _add_native(
                dumped, process.native.add_to(dumped["frames"], reading), only_job_call=not with_native
            )
    if not process.runs_same_program():
        raise ProcessLookupError
    described = _describe(process, len(found), [found[thread] for thread in threads if thread in found])
    facts.ranks.add_rank(described)
    if process.native and with_native:
        described["native"] = process.native.take_report()
    return described


def _add_native(dumped: ThreadDump, frames: list[Frame], *, only_job_call: bool) -> None:
    """`frames` has the dump's own frames, in their order, and native ones."""
    python = dumped["frames"] or []
    call = [each] if python and (each := job_call_in(frames)) else []
    end = len(frames) - frames[::-1].index(python[-1]) if call else 0
    frames = python + call if only_job_call else [*frames[:end], *call, *frames[end:]]
    if dumped["locals"]:
        own = list(zip(python, dumped["locals"], strict=True))[::-1]
        dumped["locals"] = [own.pop()[1] if own and own[-1][0] == frame else {} for frame in frames]
    dumped["frames"] = frames


def _has_run(thread: InspectedThread, schedstat: bytes) -> bool:
    """Or has been woken, and waits for a core."""
    with suppress(ProcessLookupError):
        position = thread.position()
        return position.schedstat != schedstat or position.state == "R"
    return False


def _dump_thread(
    process: InspectedProcess,
    thread: InspectedThread,
    stacks: ThreadStacks,
    facts: ThreadFacts,
    *,
    pause: bool,
    with_locals: bool,
) -> ThreadDump | None:
    """None for a thread that has exited."""
    for _ in range(_ATTEMPTS):
        position = thread.position()
        if position.state in "ZX":
            process.forget(thread)
            return None
        dumped = ThreadDump(
            thread_id=thread.inner_id,
            name="",
            frames=None,
            locals=None,
            fingerprint=None,
            owns_gil=False,
            state=position.state,
            activity=activity_of(process.pid, thread.thread_id, position.state, process.gil_addresses),
            wait_channel=None if position.state == "R" else wait_channel(process.pid, thread.thread_id),
        )
        with suppress(BadRead):
            reading = process.read(thread, position, pause=pause, with_native=True)
            (frames,) = process.decode([reading])
            if frames is None:
                continue
            dumped.update({"frames": frames, "owns_gil": reading.holds_gil})
            facts.add(thread, reading, dumped)
            decoded = process.copier.decode(reading.copies)
            stacks.keep(thread, decoded)
            is_running = position.state == "R"
            dumped["fingerprint"] = fingerprint_of(process.objects, decoded, with_values=is_running)
            if with_locals:
                values = [
                    locals_of(process.objects, copy.read, address, code)
                    for copy, own in decoded
                    for address, code, _ in reversed(own or [])
                ]
                # These frames end the stack, and are not Python's.
                values += [{}] * (reading.is_cut + (COLLECTOR_FRAME in frames[-1:]))
                dumped["locals"] = [{}] * (len(frames) - len(values)) + values
            if reading.is_cut or (process.native and not reading.native):
                continue
            # If it moved before the copy, the state and the stack are from different moments.
            if reading.position == position or reading.position.state == position.state == "R":
                break
    return dumped
