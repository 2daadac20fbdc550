"""The labels of a thread's reading, and of a group of tasks."""

import random
from collections.abc import Sequence
from typing import Any, cast

from fleetprof.common.source_paths import COLLECTOR_FRAME
from fleetprof_workers.probe.cpython.calls.known_calls import known_call
from fleetprof_workers.probe.cpython.code import Frame
from fleetprof_workers.probe.cpython.requests.reader import RequestFacts
from fleetprof_workers.probe.cpython.tasks.model import Task
from fleetprof_workers.probe.samplers.builtin.reader.inspected_process import InspectedProcess
from fleetprof_workers.probe.samplers.builtin.reader.messages import LabelFields
from fleetprof_workers.probe.samplers.builtin.reader.peers import ObservedWait
from fleetprof_workers.probe.samplers.builtin.reader.threads import ThreadReading
from fleetprof_workers.probe.samplers.builtin.reader.waits import WaitReader

# Labels in a form that can be a key.
LabelKey = tuple[tuple[str, Any], ...]


def key_of(labels: LabelFields) -> LabelKey:
    return tuple(sorted(labels.items()))


def labels_in(key: LabelKey) -> LabelFields:
    return cast(LabelFields, dict(key))


def labels_of(
    process: InspectedProcess, reading: ThreadReading, frames: Sequence[Frame], wait: ObservedWait | None
) -> LabelFields:
    labels = wait.labels.copy() if wait else LabelFields()
    if reading.statement:
        labels["statement"] = reading.statement.text
    if reading.request:
        labels.update(request_labels(process, reading.request))
    if reading.collection and COLLECTOR_FRAME in frames[-1:]:
        labels["generation"] = reading.collection.generation
    elif exception := reading.exception:
        labels.update({"exception": exception.type, "raised_at": exception.raised_at})
    return labels


def request_labels(process: InspectedProcess, facts: RequestFacts) -> LabelFields:
    name, view = process.request_names.name_of(facts)
    return LabelFields(request=name, view=view)


def may_have_request(process: InspectedProcess, task: Task) -> bool:
    """False for all of a process without a server."""
    requests = process.requests
    return requests.has_async_server or any(requests.reader.places_in(step.code) for step in task.steps)


def read_some(waits: WaitReader, tasks: list[Task], limit: int) -> dict[Task, ObservedWait | None]:
    """The waits of up to `limit` of some tasks that have equal steps, chosen at random."""
    if not any(known_call(step.code.name, step.code.file) for step in tasks[0].steps):
        return {}
    return {task: waits.of_task(task) for task in random.sample(tasks, min(limit, len(tasks)))}
