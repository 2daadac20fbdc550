"""What a thread waits for, from /proc. Reading it neither pauses nor wakes the thread."""

from collections.abc import Sequence
from typing import Literal

from fleetprof_workers.probe import arch
from fleetprof_workers.probe.linux import musl, procfs

# futex, and restart_syscall, which stands for a timed wait that ptrace has interrupted.
_FUTEX, _RESTART = (str(arch.SYSTEM_CALLS.get(name)) for name in ("futex", "restart_syscall"))


def wait_channel(pid: int, thread_id: int) -> str | None:
    channel = procfs.read_text(f"/proc/{pid}/task/{thread_id}/wchan").strip()
    return channel if channel not in ("", "0") else None


def futex_call(pid: int, thread_id: int) -> tuple[int, int] | None:
    """For a thread that waits on a futex: the futex's address, and the thread's stack pointer."""
    call = _system_call(pid, thread_id)
    return (int(call[1], 16), int(call[7], 16)) if len(call) == 9 and call[0] in (_FUTEX, _RESTART) else None


def activity_of(
    pid: int, thread_id: int, state: str, gil_addresses: Sequence[range]
) -> Literal["running", "gil", "lock", "other"] | None:
    """None while it is stopped, or if the kernel doesn't show its system call."""
    if state != "S":
        return "running" if state == "R" else "other" if state == "D" else None
    call = _system_call(pid, thread_id)
    if len(call) < 2:
        return "running" if call == ["running"] else None
    if call[0] != _FUTEX and not (call[0] == _RESTART and "futex" in (wait_channel(pid, thread_id) or "")):
        return "other"
    futex, operation, value, stack_pointer = (int(call[index], 16) for index in (1, 2, 3, 7))
    if any(futex in span for span in gil_addresses):
        return "gil"
    if waiter := musl.waiter_of(futex, operation, value, stack_pointer):
        if musl.waits_within(pid, waiter, gil_addresses):
            return "gil"
        # It may have left the list because it has woken since.
        if _system_call(pid, thread_id) != call:
            return "running"
    return "lock"


def _system_call(pid: int, thread_id: int) -> list[str]:
    """Its number, six arguments, the stack pointer and the program counter; or only `running`."""
    return procfs.read_text(f"/proc/{pid}/task/{thread_id}/syscall").split()
