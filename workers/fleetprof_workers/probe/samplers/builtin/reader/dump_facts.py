"""Adds to a dump what its threads and tasks wait for, since when, and their exceptions."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

from fleetprof.profile.meaning.known_frames import roles
from fleetprof_workers.probe.cpython import exceptions
from fleetprof_workers.probe.cpython.requests.reader import RequestFacts
from fleetprof_workers.probe.cpython.tasks.model import Task, by_steps
from fleetprof_workers.probe.cpython.tasks.snapshot import GroupFacts, GroupWait, RequestFields
from fleetprof_workers.probe.linux.system_calls import wait_of
from fleetprof_workers.probe.samplers.builtin.reader.inspected_process import InspectedProcess
from fleetprof_workers.probe.samplers.builtin.reader.labels import (
    LabelKey,
    key_of,
    labels_of,
    may_have_request,
    read_some,
)
from fleetprof_workers.probe.samplers.builtin.reader.messages import ThreadDump
from fleetprof_workers.probe.samplers.builtin.reader.peers import ObservedWait
from fleetprof_workers.probe.samplers.builtin.reader.ranks import RankReader
from fleetprof_workers.probe.samplers.builtin.reader.threads import InspectedThread, ThreadReading
from fleetprof_workers.probe.samplers.builtin.reader.waiting_times import asleep_seconds, unanswered_seconds
from fleetprof_workers.probe.samplers.builtin.reader.waits import WaitReader

_MAX_TIMED_THREADS = 256
_MAX_TASKS, _MAX_TASKS_IN_GROUP, _MAX_WAITS_IN_GROUP = 1024, 256, 8
_IDLE_ROLES = ("work", "accept", "select")


class ThreadFacts:
    """Call `add` for each thread as it is dumped, and then `finish`."""

    def __init__(self, process: InspectedProcess, *, with_values: bool) -> None:
        self._process, self._with_values, self._waits = process, with_values, WaitReader(process)
        process.look_for_libraries()
        self.ranks = RankReader(process)
        process.requests.reader.with_details = True
        self._seen: dict[InspectedThread, tuple[ThreadReading, ObservedWait | None]] = {}

    def add(self, thread: InspectedThread, reading: ThreadReading, dumped: ThreadDump) -> None:
        process, wait = self._process, self._waits.of_thread(thread, reading)
        if thread.inner_id == process.main_inner_id and thread.states:
            frames = dumped["frames"] or []
            if failure := exceptions.uncaught_exception(
                process.runtime, process.stacks, thread.states[0], frames
            ):
                reading, dumped["has_failed"] = reading._replace(exception=failure), True
        if reading.exception and self._with_values:
            dumped["exception_message"] = exceptions.message_of(process.stacks, reading.exception)
        self.ranks.add_call(reading, dumped)
        self._seen[thread] = reading, wait

    def reading_of(self, thread: InspectedThread) -> ThreadReading | None:
        return self._seen[thread][0] if thread in self._seen else None

    def finish(self, dumps: dict[InspectedThread, ThreadDump]) -> None:
        self._waits.peers.resolve()
        self._process.requests.reader.with_details = False
        seen = {thread: self._seen[thread] for thread in dumps if thread in self._seen}
        sleepers = [thread for thread in seen if seen[thread][1] or _may_be_blocked(dumps[thread])][
            :_MAX_TIMED_THREADS
        ]
        asleep = asleep_seconds(self._process, sleepers)
        unanswered = unanswered_seconds(wait for _, wait in seen.values() if wait)
        for reading, _ in seen.values():
            if reading.request:
                self._process.request_names.learn(reading.request)
        for thread, (reading, wait) in seen.items():
            dumped = dumps[thread]
            if reading.request:
                dumped["request"] = _open_request(
                    self._process, reading.request, with_values=self._with_values
                )
            if labels := labels_of(self._process, reading, dumped["frames"] or [], wait):
                dumped["labels"] = labels
            if seconds := max(asleep.get(thread, 0.0), unanswered.get(wait, 0.0) if wait else 0.0):
                dumped["waited_seconds"] = round(seconds, 2)
                dumped["may_have_waited_longer"] = thread not in asleep or self._has_timer(wait)

    def _has_timer(self, wait: ObservedWait | None) -> bool:
        """A wait with a timeout may be one of many, as in a library that polls."""
        if not (wait and wait.call):
            return True
        timed = wait_of(self._process.pid, wait.call)
        return timed is not None and timed.seconds is not None


def _may_be_blocked(dumped: ThreadDump) -> bool:
    frames = dumped["frames"]
    is_asleep = dumped["activity"] in ("lock", "other")
    return bool(is_asleep and frames and roles(frames[-1]).isdisjoint(_IDLE_ROLES))


def _open_request(process: InspectedProcess, facts: RequestFacts, *, with_values: bool) -> RequestFields:
    name, view = process.request_names.name_of(facts)
    return RequestFields(
        name=name,
        view=view,
        identity=zlib.crc32(repr(facts.serial).encode()) if facts.serial is not None else 0,
        is_delegated=facts.is_delegated,
        age_seconds=facts.age_seconds and round(facts.age_seconds, 2),
        trace_id=facts.trace_id,
        real_path=facts.path if with_values else "",
    )


def facts_of_groups(
    process: InspectedProcess, groups: Sequence[list[Task]], *, with_values: bool
) -> list[GroupFacts]:
    requests, left = list[list[RequestFacts]](), _MAX_TASKS
    process.requests.reader.with_details = process.requests.reader.with_serials = True
    for tasks in groups:
        chosen = tasks[: min(left, _MAX_TASKS_IN_GROUP)] if may_have_request(process, tasks[0]) else []
        found = {task: facts for task in chosen if (facts := process.requests.of_task(task))}
        requests.append([found[task] for task in process.tasks.unmoved(found)])
        left -= len(chosen)
    process.requests.reader.with_details = False
    for facts in chain(*requests):
        process.request_names.learn(facts)
    return [
        GroupFacts(
            waits=waits, requests=[_open_request(process, each, with_values=with_values) for each in own]
        )
        for waits, own in zip(_waits_of_groups(process, groups), requests, strict=True)
    ]


def _waits_of_groups(process: InspectedProcess, groups: Sequence[list[Task]]) -> list[list[GroupWait]]:
    """For each group, the commonest waits. Of a large group only some tasks are read, and counted."""
    reader, left, read = WaitReader(process), _MAX_TASKS, list[dict[Task, ObservedWait | None]]()
    for tasks in groups:
        read.append({})
        for alike in by_steps(tasks):
            some = read_some(reader, alike, min(left, _MAX_TASKS_IN_GROUP))
            # Of a task that has moved on, what was read may be of another wait.
            read[-1] |= {task: some[task] for task in process.tasks.unmoved(some)}
            left -= len(some)
    reader.peers.resolve()
    unanswered = unanswered_seconds(wait for each in read for wait in each.values() if wait)
    found = []
    for each in read:
        by_labels: dict[LabelKey, list[float]] = defaultdict(list)
        for wait in filter(None, each.values()):
            by_labels[key_of(wait.labels)].append(unanswered.get(wait, 0.0))
        commonest = sorted(by_labels.items(), key=lambda item: -len(item[1]))[:_MAX_WAITS_IN_GROUP]
        found.append(
            [
                GroupWait(labels=dict(key), count=len(times), waited_seconds=max(times))
                for key, times in commonest
            ]
        )
    return found
