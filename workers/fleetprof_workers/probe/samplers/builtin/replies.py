"""Turns a reader's replies into the profile model: dumped threads, resources, event loops and tasks."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeVar

from fleetprof.common.text import plural
from fleetprof.model.codes import WarningCode
from fleetprof.profile.model import (
    Dump,
    LockWait,
    LoopUse,
    OpenRequest,
    ProfiledProcess,
    Resource,
    TaskStack,
    TaskWait,
    Thread,
)
from fleetprof.profile.samples import StackFrame, StackLabels
from fleetprof.profile.training import GroupCall, Membership
from fleetprof_workers.probe.capture.context import Capture
from fleetprof_workers.probe.cpython import code
from fleetprof_workers.probe.cpython.tasks.snapshot import AwaitedResource, SnapshotGroup
from fleetprof_workers.probe.process.labels import with_node_labels
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.samplers.builtin.reader.messages import Dumped, EventLoops, LoopReport

Model = TypeVar("Model")

NAME = "builtin"
_LISTS_OF_PAIRS = {"awaits", "holders", "waiting_tasks", "holding_tasks"}
_SPAWN_FILE = "/torch/multiprocessing/spawn.py"
UNREADABLE = StackFrame("<unreadable stack>", "", 0)
# A few tasks always run at the wrong moment, and are not the ones that a user looks for.
_NOTABLE_CHANGED, _NOTABLE_CHANGED_SHARE = 10, 0.1
_SUBJECTS = {"asyncio": "asyncio tasks", "greenlet": "greenlets"}


def labels_of(given: Mapping[str, Any]) -> StackLabels:
    labels = _from_fields(StackLabels, given)
    return replace(labels, raised_at=StackFrame(*labels.raised_at)) if labels.raised_at else labels


def _from_fields(model: type[Model], given: Mapping[str, Any]) -> Model:
    """The fields that the model has. JSON has turned each pair in a list of pairs into a list."""
    known = {name: value for name, value in given.items() if name in model.__annotations__}
    pairs = {name: list(map(tuple, known[name])) for name in _LISTS_OF_PAIRS & known.keys()}
    return model(**known | pairs)


def _task_stack(capture: Capture, group: SnapshotGroup, stack: int) -> TaskStack:
    tasks = _from_fields(TaskStack, {**group, "stack": stack})
    if facts := group.get("facts"):
        tasks.requests = [OpenRequest(**request) for request in facts["requests"]]
        for wait in facts["waits"]:
            labels = capture.allowed_labels(labels_of(wait["labels"]))
            tasks.waits.append(_from_fields(TaskWait, {**wait, "labels": labels}))
    return tasks


def threads_of(dumped: Dumped, capture: Capture) -> list[Thread]:
    threads = []
    for one in dumped["threads"]:
        frames = [UNREADABLE] if one["frames"] is None else map(StackFrame._make, one["frames"])
        labels = capture.allowed_labels(labels_of(one.get("labels", {})))
        dump = Dump(
            stack=capture.table.stack(frames, labels),
            active=one["state"] == "R",
            owns_gil=one["owns_gil"],
            state=one["state"],
            wait_channel=one["wait_channel"],
            activity=one["activity"],
            locals=one["locals"] if any(one["locals"] or ()) else None,
            fingerprint=one["fingerprint"],
            waited_seconds=one.get("waited_seconds", 0.0),
            may_have_waited_longer=one.get("may_have_waited_longer", True),
            has_failed=one.get("has_failed", False),
            exception_message=one.get("exception_message", ""),
            request=OpenRequest(**one["request"]) if "request" in one else None,
        )
        if call := one.get("group_call"):
            dump.group_call = replace(GroupCall(**call), spans=tuple(map(tuple, call["spans"])))
        threads.append(Thread(thread_id=one["thread_id"], name=one["name"], dump=dump))
        if lock := one.get("lock"):
            threads[-1].lock = LockWait(holder=lock["owner"], owner_was_read=lock["has_owner"])
    return threads


def add_rank(capture: Capture, target: TargetProcess, process: ProfiledProcess, dumped: Dumped) -> None:
    """What the process itself has counts for more than its environment, which it may have inherited."""
    frames = (frame for thread in dumped["threads"][:1] for frame in thread["frames"] or ())
    if "rank" in dumped:
        rank, size, has_subgroups = dumped["rank"]
        process.membership = Membership(has_subgroups=has_subgroups)
        target.labels = target.labels | {"role": "training-rank", "rank": str(rank), "world_size": str(size)}
    elif any(file.endswith(_SPAWN_FILE) and name.endswith("join") for name, file, _ in frames):
        target.labels = target.labels | {"role": "training-launcher"}
    process.labels = with_node_labels(target.labels, capture.node.settings.labels)


def resources_of(awaited: list[AwaitedResource]) -> list[Resource]:
    """Of two readings of one resource, the later is kept."""
    return [_from_fields(Resource, each) for each in {each["address"]: each for each in awaited}.values()]


def joined(reports: list[EventLoops]) -> EventLoops | None:
    """The loops' readings over all the reports, and the tasks of the last."""
    loops: dict[int, LoopReport] = {}
    for thread_id, loop in (each for report in reports for each in report["loops"]):
        if (total := loops.setdefault(thread_id, loop)) is not loop:
            total["readings"] += loop["readings"]
            total["blocked"] += loop["blocked"]
            total["slow"] += loop["slow"]
            total["longest_seconds"] = max(total["longest_seconds"], loop["longest_seconds"])
    return EventLoops(loops=list(loops.items()), tasks=reports[-1]["tasks"]) if reports else None


def add_event_loops(capture: Capture, process: ProfiledProcess, report: EventLoops) -> None:
    def stack(frames: list[code.Frame]) -> int:
        return capture.table.stack(map(StackFrame._make, frames))

    def by_stack(readings: list[tuple[list[code.Frame], int]]) -> list[tuple[int, int]]:
        counts: Counter[int] = Counter()
        for frames, count in readings:
            counts[stack(frames)] += count
        return counts.most_common()

    threads = {thread.thread_id: thread for thread in process.threads}
    for thread_id, loop in report["loops"]:
        if thread_id not in threads:
            process.threads.append(threads.setdefault(thread_id, Thread(thread_id=thread_id)))
        threads[thread_id].loop = LoopUse(
            type=loop["type"],
            readings=loop["readings"],
            blocked=by_stack(loop["blocked"]),
            slow=by_stack(loop["slow"]),
            longest_seconds=round(loop["longest_seconds"], 3),
        )
    if not (snapshot := report["tasks"]):
        return
    groups, changed = snapshot["groups"], snapshot["changed"]
    if groups or not snapshot["not_shown"]:
        process.tasks = [_task_stack(capture, each, stack(each["frames"])) for each in groups]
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
