"""The waits and the requests of one snapshot's tasks."""

from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

from fleetprof_workers.probe.cpython.code import Frame
from fleetprof_workers.probe.cpython.memory import word_of_each
from fleetprof_workers.probe.cpython.requests.reader import RequestFacts
from fleetprof_workers.probe.cpython.stacks import POINTER_MASK
from fleetprof_workers.probe.cpython.tasks.model import Task
from fleetprof_workers.probe.cpython.tasks.reader import MAX_AWAITERS
from fleetprof_workers.probe.samplers.builtin.reader.inspected_process import InspectedProcess
from fleetprof_workers.probe.samplers.builtin.reader.labels import may_have_request, read_some, request_labels
from fleetprof_workers.probe.samplers.builtin.reader.messages import LabelFields
from fleetprof_workers.probe.samplers.builtin.reader.peers import ObservedWait
from fleetprof_workers.probe.samplers.builtin.reader.waits import WaitReader


class LabelledTask(NamedTuple):
    task: Task
    wait: ObservedWait | None
    request: RequestFacts | None


class TaskLabels:
    """What was read of a task counts only if it is still in the same wait afterwards."""

    def __init__(self, process: InspectedProcess, waits: WaitReader) -> None:
        self._process, self._waits = process, waits
        self._awaiters: dict[int, Task] = {}
        self._requests: dict[Task, RequestFacts | None] = {}
        # By a task in one wait. So a later reading of that task finds it too.
        self._own_requests: dict[Hashable, RequestFacts] = {}

    def read_stacks(self, few: int) -> list[tuple[tuple[Frame, ...], list[Task]]]:
        """The tasks by their stacks. If a server has no more than `few`, they are read twice.

        A request that ends just after the snapshot would have no name, and short ones would lose most. So
        names are read before it, and afterwards only those of the tasks that have begun or moved meanwhile.
        """
        stacks, self._awaiters = self._process.tasks.chains()
        served = [task for _, alike in stacks if may_have_request(self._process, alike[0]) for task in alike]
        if served and sum(len(alike) for _, alike in stacks) <= few:
            for task in served:
                self._request_of(task, MAX_AWAITERS)
            stacks, self._awaiters = self._process.tasks.chains(is_repeat=True)
        return stacks

    def read(self, tasks: list[Task]) -> list[LabelledTask]:
        """For tasks with equal steps. Empty if none of them has a wait or a request."""
        if not tasks:
            return []
        has_request = may_have_request(self._process, tasks[0])
        requests = {task: self._request_of(task, MAX_AWAITERS) for task in tasks if has_request}
        waits = read_some(self._waits, tasks, len(tasks))
        waits = {task: waits[task] for task in self._process.tasks.unmoved(waits)}
        found = [LabelledTask(task, waits.get(task), requests.get(task)) for task in tasks]
        return [each for each in found if each.task in waits or each.request]

    def _request_of(self, task: Task, depth: int) -> RequestFacts | None:
        """The task that waits for it is asked first, since that one moves less often."""
        if task not in self._requests:
            parent = self._awaiters.get(task.address)
            facts = self._request_of(parent, depth - 1) if parent and depth else None
            self._requests[task] = replace(facts, is_delegated=True) if facts else self._own_request(task)
        return self._requests[task]

    def _own_request(self, task: Task) -> RequestFacts | None:
        key, process = (task.address, task.wait_id, *task.steps, *task.frames), self._process
        is_new = key not in self._own_requests
        if is_new and (facts := process.requests.of_task(task)) and self._is_as_read(task):
            process.request_names.learn(facts)
            self._own_requests[key] = facts
        return self._own_requests.get(key)

    def _is_as_read(self, task: Task) -> bool:
        """A greenlet in its next request may seem to be in the same wait, but under other calls."""
        objects = self._process.objects
        codes = [
            word & POINTER_MASK
            for word in word_of_each(objects.memory, task.frames, objects.layout.frame_code)
        ]
        return codes == [step.code.address for step in task.steps] and bool(
            self._process.tasks.unmoved([task])
        )

    def labels_of(self, wait: ObservedWait | None, request: RequestFacts | None) -> LabelFields:
        labels = wait.labels.copy() if wait else LabelFields()
        if request:
            labels.update({**request_labels(self._process, request), "is_delegated": request.is_delegated})
        return labels
