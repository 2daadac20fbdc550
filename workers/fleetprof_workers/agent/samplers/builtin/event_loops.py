"""Adds a reader's report of event loops and tasks to a process of the profile model."""

from fleetprof.common.text import plural
from fleetprof.model.codes import WarningCode
from fleetprof.profile.model import Frame, LoopUse, Process, TaskStack, Thread
from fleetprof_workers.agent.capture.context import Capture
from fleetprof_workers.agent.cpython import code
from fleetprof_workers.agent.samplers.builtin.reader.messages import EventLoops

# A few tasks always run at the wrong moment, and are not the ones that a user looks for.
_NOTABLE_CHANGED, _NOTABLE_CHANGED_SHARE = 10, 0.1
_SUBJECTS = {"asyncio": "asyncio tasks", "greenlet": "greenlets"}


def add_event_loops(capture: Capture, process: Process, report: EventLoops) -> None:
    def stack(frames: list[code.Frame]) -> int:
        return capture.table.stack(map(Frame._make, frames))

    threads = {thread.thread_id: thread for thread in process.threads}
    for thread_id, loop in report["loops"]:
        if thread_id not in threads:
            process.threads.append(threads.setdefault(thread_id, Thread(thread_id=thread_id)))
        threads[thread_id].loop = LoopUse(
            type=loop["type"],
            readings=loop["readings"],
            blocked=[(stack(frames), count) for frames, count in loop["blocked"]],
            slow=[(stack(frames), count) for frames, count in loop["slow"]],
            longest_seconds=round(loop["longest_seconds"], 3),
        )
    if not (snapshot := report["tasks"]):
        return
    groups, changed = snapshot["groups"], snapshot["changed"]
    if groups or not snapshot["not_shown"]:
        process.tasks = [
            TaskStack.model_validate({**each, "stack": stack(each["frames"])}) for each in groups
        ]
    process.failed_reads += changed
    # Many libraries import greenlet or asyncio and never use it.
    in_use = {"greenlet" if loop["type"] == "gevent" else "asyncio" for _, loop in report["loops"]}
    in_use |= {group["type"] for group in groups}
    for type, reason in snapshot["not_shown"]:
        if type in in_use or capture.options.tasks:
            detail = f"Not all {_SUBJECTS[type]} of pid {process.pid} are shown, because {reason}."
            capture.warn(WarningCode.TASKS_NOT_SHOWN, detail)
    if changed >= max(_NOTABLE_CHANGED, _NOTABLE_CHANGED_SHARE * sum(group["count"] for group in groups)):
        detail = (
            f"{plural(changed, 'task')} of pid {process.pid} ran each time they were read, and are left out."
        )
        capture.warn(WarningCode.SAMPLING_ERRORS, detail)
