"""Getting tracing started in the target, or saying why that failed."""

import json
import os
import time
from contextlib import ExitStack

from fleetprof.common.errors import FleetprofError
from fleetprof.common.text import printable, shorten
from fleetprof.model.codes import ErrorCode
from fleetprof_workers.agent.capture.context import Capture
from fleetprof_workers.agent.capture.locks import Slots, Stopped
from fleetprof_workers.agent.kinds.memory import builds, safety
from fleetprof_workers.agent.kinds.memory.channel import Channel, Message
from fleetprof_workers.agent.kinds.memory.subprograms import program
from fleetprof_workers.agent.preflight import checks
from fleetprof_workers.agent.preflight.permissions import Rights, explain_refusal
from fleetprof_workers.agent.process.target import Target
from fleetprof_workers.agent.supervised.runner import first_of

_POLL_SECONDS = 0.05
_FIRST_RETRY_SECONDS = 0.1
# For a target with no loopback. Under gevent the new thread would be a greenlet, and block the rest.
_PENDING_CALL = """\
(lambda start: type(start) is type(len) and start(exec, ({code!a}, {{}})))(
    __import__("_thread").start_new_thread)
"""
_NO_THREAD = {
    "none_safe": "no thread came to a point at which it is safe to borrow",
    "none_asleep": "no thread slept, and on this processor only gdb 14 or later can enter a running one",
}
_TRY_AGAIN = "Try again. If it keeps failing, run `fleetprof doctor --pid {pid}`."
# By the cause that the attach program or the target gives: the code, the detail and the remedy.
_FAILURES = {
    "cannot_load": (
        ErrorCode.MEMRAY_UNAVAILABLE,
        "Pid {pid} can't load memray: {text}.",
        "It needs /proc, libstdc++, zlib, read access to its own standard library, and a security policy "
        "that lets it map code from memory.",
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
        "Pid {pid} is already being traced by a memray of its own, which was left running.",
        "Wait until that is over, or end it with `memray detach {pid}`.",
    ),
    "busy": (ErrorCode.TARGET_UNSAFE, "Pid {pid} has not yet ended an earlier memory profile.", "Try again."),
    "stuck": (
        ErrorCode.ATTACH_TIMEOUT,
        "Pid {pid} held a lock that loading memray needs, so the attempt was abandoned.",
        "Try again.",
    ),
}
_OTHER_FAILURE = (ErrorCode.PROFILER_FAILED, "memray couldn't be started in pid {pid}: {text}", _TRY_AGAIN)


async def enter(capture: Capture, channel: Channel, lock: int, turns: Slots) -> Message:
    """Gives the word that tracing has begun. `turns` lets one target on the node be paused at a time."""
    target = capture.target
    left = capture.node.settings.attach_timeout
    rest, cause = _FIRST_RETRY_SECONDS, "none_safe"
    while True:
        async with turns.hold(capture.stop, in_batch=capture.in_batch):
            # The wait for a turn is not the target's fault.
            deadline = time.monotonic() + left
            safety.check_state(target)
            cause = await _attach(capture, channel, lock, left) or cause
        if cause == "entered":
            break
        await first_of(capture.stop, timeout=min(rest, deadline - time.monotonic()))
        left, rest = deadline - time.monotonic(), rest * 2
        if left <= 0 and not capture.stop.is_set():
            raise _timeout(capture, _NO_THREAD[cause])

    while not (message := await channel.next_message(_POLL_SECONDS)):
        if capture.stop.is_set():
            raise Stopped
        if not target.is_alive():
            raise checks.exited(target)
        if time.monotonic() > deadline:
            raise _timeout(capture, _why_silent(channel))
    if message.event != "started":
        raise _failure(target, message.cause, message.text or "it hung up")
    return message


async def _attach(capture: Capture, channel: Channel, lock: int, timeout: float) -> str | None:
    """Gives `entered`, or why no thread was borrowed, or None if it was stopped before it had looked."""
    target = capture.target
    orders: dict[str, object] = {
        "gdb": safety.find_gdb(capture.node.settings),
        "pid": target.pid,
        "start_ticks": target.start_ticks,
        "visible_pid": safety.visible_pid(target),
        "port": channel.ports[0].getsockname()[1] if channel.ports else None,
    }
    with ExitStack() as stack:
        content = builds.injector()
        if not channel.ports:
            content = os.memfd_create("fleetprof-code")
            stack.callback(os.close, content)
            os.write(content, _PENDING_CALL.format(code=channel.code).encode())
        # Never killed: it ends only when gdb has let go. The ports stay ours that long, agent or no agent.
        spec = program("attach", orders, timeout=timeout, kill_after=None, give={"CONTENT_FD": content})
        hold = [lock, *(port.fileno() for port in channel.ports)]
        async with capture.node.runner.running(spec, hold=hold) as run:
            await first_of(run.done, capture.stop)
            run.stop()
            await run.done.wait()
            output = run.output()
    if not output:
        if capture.stop.is_set() or run.timed_out:
            return None
        raise _failure(target, "failed", run.text[-300:])
    outcome = json.loads(output)
    capture.paused_seconds = round((capture.paused_seconds or 0.0) + outcome["paused_seconds"], 4)
    if outcome["cause"] in ("entered", *_NO_THREAD):
        return str(outcome["cause"])
    safety.check_state(target)
    if outcome["cause"] == "denied":
        raise explain_refusal(target, Rights.current())
    raise _failure(target, outcome["cause"], outcome["text"])


def _why_silent(channel: Channel) -> str:
    if channel.called_back:
        return "memray was still loading"
    if channel.ports:
        return "one of its threads never let go of the GIL, as in a long call into C"
    return "its main thread ran no Python code, which it must where the loopback interface is down"


def _timeout(capture: Capture, reason: str) -> FleetprofError:
    return FleetprofError(
        ErrorCode.ATTACH_TIMEOUT,
        f"Pid {capture.target.pid} couldn't be entered in {capture.node.settings.attach_timeout:g} s: "
        f"{reason}. It is unharmed.",
        f"`fleetprof stacks --pid {capture.target.pid} --native` shows where it is. Try again when it has "
        "moved on, or raise the agent's --attach-timeout.",
    )


def _failure(target: Target, cause: str, text: str) -> FleetprofError:
    if not target.is_alive():
        return checks.exited(target)
    words = {
        "pid": target.pid,
        "text": printable(shorten(" ".join(text.split()), 400)),
        "series": builds.series(),
        "python": ".".join(map(str, target.version)),
    }
    code, detail, remedy = _FAILURES.get(cause, _OTHER_FAILURE)
    return FleetprofError(code, detail.format(**words), remedy.format(**words))
