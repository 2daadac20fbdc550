"""Finds the request of a thread or a task: in its own frames, or in those of whoever waits for it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import cycle
from typing import NamedTuple

from fleetprof_workers.probe.cpython.calls.known_calls import known_call
from fleetprof_workers.probe.cpython.code import Code
from fleetprof_workers.probe.cpython.memory import BadRead, read
from fleetprof_workers.probe.cpython.requests import parents
from fleetprof_workers.probe.cpython.requests.frameworks import ASYNC_SERVERS
from fleetprof_workers.probe.cpython.requests.reader import RequestFacts, RequestReader
from fleetprof_workers.probe.cpython.runtime import Runtime, ThreadState
from fleetprof_workers.probe.cpython.stacks import POINTER_MASK, StackCopy, StackReader
from fleetprof_workers.probe.cpython.tasks.asyncio_tasks import AsyncioTasks
from fleetprof_workers.probe.cpython.tasks.greenlets import Greenlets
from fleetprof_workers.probe.cpython.tasks.model import NotShown, Task
from fleetprof_workers.probe.cpython.tasks.reader import TaskReader
from fleetprof_workers.probe.cpython.variables import LiveFrame, Variables

_MAX_GREENLETS = 4


class _LastRequest(NamedTuple):
    frames: Sequence[LiveFrame]
    facts: RequestFacts
    read_serial: Callable[[], bytes | None]
    serial: bytes


class RequestFinder:
    def __init__(
        self, runtime: Runtime, stacks: StackReader, tasks: TaskReader, variables: Variables
    ) -> None:
        self._runtime, self._stacks, self._tasks, self._variables = runtime, stacks, tasks, variables
        self._objects, self.reader = runtime.objects, RequestReader(variables)
        self._read_frame = partial(read, runtime.objects.memory)
        # Until a server has been imported, no other task or thread is followed, so it costs nothing.
        self.has_async_server = False
        self._asyncio: AsyncioTasks | None = None
        self._greenlets: Greenlets | None = None
        # By a thread's state, where it points to its running greenlet.
        self._current_greenlets: dict[int, int] = {}
        # Remembering pays only for a long request, so it is tried at one reading in four.
        self._turns_to_remember = cycle((True, False, False, False))
        self._last: _LastRequest | None = None

    def look_for_servers(self, imported: set[str]) -> None:
        """It may take milliseconds."""
        if self.has_async_server or imported.isdisjoint(ASYNC_SERVERS):
            return
        self.has_async_server = True
        # Other code is notable from now on.
        self._stacks.forget_codes()
        with suppress(BadRead, NotShown):
            main = self._runtime.interpreters()[0]
            self._asyncio = self._tasks.asyncio_of(main)
            self._greenlets = self._tasks.greenlets_of(main) if "gevent.pywsgi" in imported else None

    def is_notable(self, code: Code) -> bool:
        if places := self.reader.places_in(code):
            return self.has_async_server or not places.future
        is_root = _is_hub(code) or (code.is_coroutine and self._asyncio is not None)
        return self.has_async_server and is_root

    def of_thread(self, state: ThreadState, copy: StackCopy) -> RequestFacts | None:
        """The thread must not run meanwhile."""
        if not (copy.notable or state.address in self._current_greenlets):
            return None
        return self.same_request(copy) or self._read(state, copy, remember=next(self._turns_to_remember))

    def of_running_thread(self, state: ThreadState, copy: StackCopy) -> RequestFacts | None:
        """Its variables may be freed meanwhile, so the request counts only if a second reading agrees."""
        facts = self._read(state, copy) if copy.notable or state.address in self._current_greenlets else None
        return facts if facts and facts == self._read(state, copy) else None

    def same_request(self, copy: StackCopy) -> RequestFacts | None:
        """The remembered request, if these are its frames and it still lasts. That takes two reads."""
        last = self._last
        is_same = last and last.frames == copy.notable and last.read_serial() == last.serial
        return last.facts if last and is_same and not self.reader.with_details else None

    def _read(self, state: ThreadState, copy: StackCopy, *, remember: bool = False) -> RequestFacts | None:
        facts = RequestFacts()
        self._variables.forget()
        with suppress(BadRead):
            # The caller may yet find that the thread has run. So the serial is read first, and the facts
            # then come from the process and not from the copy: they are never of an earlier request.
            last = self._with_serial(copy, facts) if remember else None
            self.reader.add(facts, copy.notable, self._read_frame if last else copy.read)
            if facts.is_known and (facts.serial is not None or not self.reader.with_serials):
                self._last = (
                    last if last and (facts.route is not None or not facts.has_router) else self._last
                )
                return facts
            if future := self.reader.future_in(copy.notable, copy.read):
                self._add_awaiters(facts, future)
            elif not facts.is_known or self.reader.with_details:
                self._add_parents_of_running(facts, state, copy)
        return facts if facts.is_known else None

    def _with_serial(self, copy: StackCopy, facts: RequestFacts) -> _LastRequest | None:
        # A driver's frame is notable too, and has more to read.
        if not all(self.is_notable(code) for _, code in copy.notable):
            return None
        regions = self.reader.serial_regions(copy.notable, copy.read)
        read_serial = self._objects.memory.prepare(regions)
        if (serial := read_serial()) and serial.startswith(copy.read(*regions[:2])):
            return _LastRequest(copy.notable, facts, read_serial, serial)
        return None

    def _add_parents_of_running(self, facts: RequestFacts, state: ThreadState, copy: StackCopy) -> None:
        hub = next((frame for frame in copy.notable if _is_hub(frame[1])), None)
        coroutines = {address for address, code in copy.notable if code.is_coroutine}
        if coroutines and self._asyncio:
            for task in self._asyncio.running(state.address):
                if self._first_frame(task)[0] in coroutines:
                    self._add_place_in_tree(facts, task)
        elif hub and self._greenlets and state.address not in self._current_greenlets:
            greenlet = self._variables.find(hub, copy.read, "self")
            self._current_greenlets[state.address] = parents.current_greenlet_at(self._variables, greenlet)
        elif not (hub or facts.is_known) and (pointer := self._current_greenlets.get(state.address)):
            self._add_spawners(facts, self._objects.word(pointer))

    def awaiter_of(self, copy: StackCopy) -> int:
        """The task that waits for the job of this pool thread, or 0."""
        self._variables.forget()
        with suppress(BadRead):
            if self._asyncio and (future := self.reader.future_in(copy.notable, copy.read)):
                return next(parents.awaiting_tasks(self._variables, future), 0)
        return 0

    def of_task(self, task: Task) -> RequestFacts | None:
        facts = RequestFacts()
        self._variables.forget()
        with suppress(BadRead):
            self.reader.add(facts, task.live_frames, self._read_frame)
            if task.type == "greenlet" and not facts.is_known:
                self._add_spawners(facts, task.address)
            elif task.type == "asyncio" and self.has_async_server:
                self._add_place_in_tree(facts, task.address)
        return facts if facts.is_known else None

    def _add_place_in_tree(self, facts: RequestFacts, task: int) -> None:
        """Middleware passes a request on to a child task, whose frames have it too."""
        self._add_awaiters(facts, task)
        if self._asyncio and facts.is_known and not facts.is_delegated:
            facts.serial = self._serial_of(self._asyncio.body_and_name(task)[1])

    def _add_awaiters(self, facts: RequestFacts, future: int) -> None:
        """A server's task has the request in its first frame."""
        for task in parents.awaiting_tasks(self._variables, future) if self._asyncio else ():
            address, code = self._first_frame(task)
            places = self.reader.places_in(code) if code else None
            if code and places and places.method:
                self.reader.add(facts, [(address, code)], self._read_frame)
                if self._asyncio and facts.is_known:
                    facts.serial = self._serial_of(self._asyncio.body_and_name(task)[1])
                    facts.is_delegated = True
                # Only the server's own task has the headers.
                if places.traceparent:
                    break

    def _first_frame(self, task: int) -> tuple[int, Code | None]:
        assert self._asyncio
        objects, layout = self._objects, self._objects.layout
        body, _ = self._asyncio.body_and_name(task)
        if self._variables.type_name(body) != "coroutine":
            return 0, None
        inside = layout.generator_frame_object
        frame = objects.word(body + inside) if inside else body + layout.generator_frame
        address = objects.word(frame + layout.frame_code) & POINTER_MASK
        cache = self._stacks.cache
        return frame, cache.lasting.get(address) or cache.current([address]).get(address)

    def _serial_of(self, name: int) -> object:
        """asyncio numbers its tasks in their default names. From 3.12, it keeps only the number."""
        if name and self._variables.type_name(name) == "int":
            return self._objects.integer(name)
        text = self._variables.text_at(name)
        return text if text.startswith("Task-") else None

    def _add_spawners(self, facts: RequestFacts, greenlet: int) -> None:
        for _ in range(_MAX_GREENLETS):
            greenlet = parents.spawning_greenlet(self._variables, greenlet)
            if not (greenlet and self._greenlets):
                return
            try:
                found = self._greenlets.read(self._tasks.new_frame_reader(), [greenlet])
            except NotShown:
                return
            for parent in (each for each in found if each.steps and not each.has_changed):
                # One that waits for a socket is not waiting for its child, and may have a later request.
                innermost = parent.steps[-1].code
                if known_call(innermost.name, innermost.file):
                    return
                self.reader.add(facts, parent.live_frames, self._read_frame)
            if facts.is_known:
                facts.is_delegated = True
                return


def _is_hub(code: Code) -> bool:
    return code.file.endswith("/gevent/hub.py") and code.name.rpartition(".")[2] == "run"
