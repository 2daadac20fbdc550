"""Starts tracing in the target by running the attach program, and explains each way that this can fail."""

import json
import os
import time
from contextlib import ExitStack

from fleetprof.common.errors import FleetprofError
from fleetprof.common.text import printable, shorten
from fleetprof.model.codes import ErrorCode
from fleetprof_workers.probe.capture.context import Capture
from fleetprof_workers.probe.capture.locks import Slots, Stopped
from fleetprof_workers.probe.kinds.memory import builds, safety
from fleetprof_workers.probe.kinds.memory.channel import TracerChannel, TracerMessage
from fleetprof_workers.probe.linux import memory_files
from fleetprof_workers.probe.preflight import checks
from fleetprof_workers.probe.preflight.permissions import Rights, explain_refusal
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.supervised.runner import first_of, python_program

_POLL_SECONDS = 0.05
_FIRST_RETRY_SECONDS = 0.1
# Starts our thread in a target whose loopback interface is down. It does nothing if gevent has patched
# `start_new_thread`, because the thread would be a greenlet and would block all the others.
_PENDING_CALL = """\
(lambda start: type(start) is type(len) and start(exec, ({code!a}, {{}})))(
    __import__("_thread").start_new_thread)
"""
_NO_SAFE_THREAD = {
    "none_safe": "no thread reached a point where gdb can safely use it",
    "none_asleep": "no thread was sleeping, and on this processor only gdb 14 or later can use a running one",
}
_TRY_AGAIN = "Try again. If it keeps failing, run `fleetprof doctor --pid {pid}`."
# The code, detail and remedy for each cause that the attach program or the target reports.
_FAILURES = {
    "cannot_load": (
        ErrorCode.MEMRAY_UNAVAILABLE,
        "Pid {pid} can't load memray: {text}.",
        "It needs /proc, libstdc++, zlib, read access to its own standard library, and a security policy "
        "that lets it map code from memory.",
    ),
    "no_module": (
        ErrorCode.MEMRAY_UNAVAILABLE,
        "Pid {pid} can't import the standard module `{text}`, which memray needs.",
        "If it is a frozen program, add the module: PyInstaller takes `--hidden-import {text}`. "
        "Otherwise let it read its standard library. `fleetprof heap --pid {pid}` needs neither.",
    ),
    "missing": (
        ErrorCode.MEMRAY_UNAVAILABLE,
        "Pid {pid} can't import the memray that seemed to be in its environment: {text}.",
        f"Run `{builds.PREPARE} {{python}}` on its node, as the agent's user.",
    ),
    "version": (
        ErrorCode.MEMRAY_UNAVAILABLE,
        "Pid {pid} has imported memray {text}, and the agent works only with {series}.",
        "Install memray {series} in its environment, or stop it from importing memray.",
    ),
    "tracked": (
        ErrorCode.TARGET_UNSAFE,
        "Pid {pid} is already being traced by its own memray, which was left running.",
        "Wait until that trace ends, or end it with `memray detach {pid}`.",
    ),
    "busy": (ErrorCode.TARGET_UNSAFE, "Pid {pid} has not yet ended an earlier memory profile.", "Try again."),
    "stuck": (
        ErrorCode.ATTACH_TIMEOUT,
        "Pid {pid} held a lock that loading memray needs, so the attempt was abandoned.",
        "Try again.",
    ),
}
_UNKNOWN_FAILURE = (ErrorCode.PROFILER_FAILED, "memray couldn't be started in pid {pid}: {text}", _TRY_AGAIN)

# Only one target on the node is paused at a time, so a service's workers never all stop together.
_attach_slot = Slots(1)


async def inject(capture: Capture, channel: TracerChannel, lock: int) -> TracerMessage:
    """Returns the target's `started` message."""
    target = capture.target
    remaining = capture.node.settings.attach_timeout
    backoff, cause = _FIRST_RETRY_SECONDS, "none_safe"
    while True:
        async with _attach_slot.hold(capture.stop, in_batch=capture.in_batch):
            # Time spent waiting for the slot doesn't count against the timeout.
            deadline = time.monotonic() + remaining
            safety.check_state(target)
            cause = await _attach(capture, channel, lock, remaining) or cause
        if cause == "injected":
            break
        await first_of(capture.stop, timeout=min(backoff, deadline - time.monotonic()))
        remaining, backoff = deadline - time.monotonic(), backoff * 2
        if remaining <= 0 and not capture.stop.is_set():
            raise _timeout(capture, _NO_SAFE_THREAD[cause])

    while not (message := await channel.next_message(_POLL_SECONDS)):
        if capture.stop.is_set():
            raise Stopped
        if not (channel.connected or target.is_alive()):  # Once connected, its last messages still come.
            raise checks.exited(target)
        if time.monotonic() > deadline:
            raise _timeout(capture, _why_not_started(channel))
    if message.event != "started":
        raise _failure(target, message.cause, message.text or "it disconnected")
    return message


async def _attach(capture: Capture, channel: TracerChannel, lock: int, timeout: float) -> str | None:
    """Returns `injected`, a key of `_NO_SAFE_THREAD`, or None if the program was stopped before it tried."""
    target = capture.target
    request: dict[str, object] = {
        "gdb": safety.find_gdb(capture.node.settings),
        "pid": target.pid,
        "start_ticks": target.start_ticks,
        "visible_pid": safety.visible_pid(target),
        "port": channel.ports[0].getsockname()[1] if channel.ports else None,
    }
    with ExitStack() as stack:
        content = builds.injector()
        if not channel.ports:
            content = memory_files.create("fleetprof-code")
            stack.callback(os.close, content)
            os.write(content, _PENDING_CALL.format(code=channel.code).encode())
        # The program is never killed, and ends only after gdb has detached. The supervisor holds the lock and
        # the ports until then, even if the agent dies.
        spec = python_program(f"{__package__}.attach", request, timeout, kill_after=None, CONTENT_FD=content)
        hold = [lock, *(port.fileno() for port in channel.ports)]
        async with capture.node.runner.running(spec, hold=hold) as child:
            await first_of(child.done, capture.stop)
            child.stop()
            await child.done.wait()
            output = child.output()
    if not output:
        if capture.stop.is_set() or child.timed_out:
            return None
        raise _failure(target, "failed", child.text[-300:])
    outcome = json.loads(output)
    capture.paused_seconds = round((capture.paused_seconds or 0.0) + outcome["paused_seconds"], 4)
    if outcome["cause"] in ("injected", *_NO_SAFE_THREAD):
        return str(outcome["cause"])
    safety.check_state(target)
    if outcome["cause"] == "denied":
        raise explain_refusal(target, Rights.current())
    raise _failure(target, outcome["cause"], outcome["text"])


def _why_not_started(channel: TracerChannel) -> str:
    if channel.connected:
        return "memray was still loading"
    if channel.ports:
        return "one of its threads never released the GIL, as in a long call into C"
    return "its loopback interface is down, so its main thread must run Python code, and it ran none"


def _timeout(capture: Capture, reason: str) -> FleetprofError:
    pid, timeout = capture.target.pid, capture.node.settings.attach_timeout
    return FleetprofError(
        ErrorCode.ATTACH_TIMEOUT,
        f"Tracing didn't start in pid {pid} within {timeout:g} s: {reason}. The process is unharmed.",
        f"`fleetprof stacks --pid {pid} --native` shows what it is doing. Try again later, or raise the "
        "agent's --attach-timeout.",
    )


def _failure(target: TargetProcess, cause: str, text: str) -> FleetprofError:
    if not target.is_alive():
        return checks.exited(target)
    fields = {
        "pid": target.pid,
        "text": printable(shorten(" ".join(text.split()), 400)),
        "series": builds.series(),
        "python": ".".join(map(str, target.version)),
    }
    code, detail, remedy = _FAILURES.get(cause, _UNKNOWN_FAILURE)
    return FleetprofError(code, detail.format(**fields), remedy.format(**fields))
