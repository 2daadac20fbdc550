"""The interpreters of a process, and their thread states."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass

from fleetprof_workers.probe.cpython.code import MAX_NAME_LENGTH
from fleetprof_workers.probe.cpython.memory import BadRead, read, word_in, word_of_each
from fleetprof_workers.probe.cpython.objects import Objects
from fleetprof_workers.probe.cpython.pthreads import kernel_ids

_MAX_INTERPRETERS = 1024
_MAX_THREAD_STATES = 50_000


@dataclass
class ThreadState:
    """A thread has one state in each interpreter that it has entered."""

    address: int
    interpreter: int
    # The address of its interpreter's GIL.
    gil: int
    pthread_id: int
    # The kernel's id, in the target's PID namespace. From 3.11 on, a fork made in C leaves the parent's here.
    native_id: int
    # The word at `Layout.thread_identity`. Once that differs, the state is no longer this thread's.
    identity: int


class Runtime:
    def __init__(self, objects: Objects, address: int) -> None:
        self.objects, self.address = objects, address
        self._list_regions: list[int] = []
        self._list_bytes: bytes | None = None
        # By address. Only the names that may be wanted are read, so `imported` must always get the same.
        self._module_keys: dict[int, str] = {}
        self._active_threads: dict[int, int | None] = {}

    def interpreters(self) -> list[int]:
        """The main one first."""
        layout, found = self.objects.layout, list[int]()
        address = self.objects.word(self.address + layout.runtime_interpreters)
        while address:
            if len(found) == _MAX_INTERPRETERS or address in found:
                raise BadRead("the list of interpreters has no end")
            found.append(address)
            address = self.objects.word(address + layout.interpreter_next)
        return found[::-1]

    def gil_of(self, interpreter: int) -> int:
        layout = self.objects.layout
        if layout.interpreter_gil is None:
            return self.address + (layout.runtime_gil or 0)
        return self.objects.word(interpreter + layout.interpreter_gil)

    def is_gil_disabled(self) -> bool:
        """A free-threaded build turns the GIL on for an extension that needs it, or when it is asked to."""
        offset = self.objects.layout.gil_enabled
        return offset is not None and not any(
            word_in(read(self.objects.memory, self.gil_of(each) + offset, 4), 0)
            for each in self.interpreters()
        )

    def has_new_thread_states(self) -> bool:
        """Whether any may have been created since `thread_states` was last called. It costs one read."""
        return self._list_bytes is None or self.objects.memory.gather(self._list_regions) != self._list_bytes

    def thread_states(self) -> list[ThreadState]:
        """The main interpreter's first, and in each the oldest first."""
        layout, interpreters = self.objects.layout, self.interpreters()
        # Each interpreter counts the states that it has made. From 3.11 on, the head of their list follows.
        self._list_regions = [self.address + layout.runtime_interpreters, 8]
        for interpreter in interpreters:
            head = interpreter + layout.interpreter_threads
            counter = head - layout.threads_counter_distance
            self._list_regions += [counter, 16] if counter + 8 == head else [counter, 8, head, 8]
        self._list_bytes, before = None, self.objects.memory.gather(self._list_regions)
        found: list[ThreadState] = []
        for interpreter in interpreters:
            found += self._states_of(interpreter, _MAX_THREAD_STATES - len(found))
        self._list_bytes = before
        return found

    def _states_of(self, interpreter: int, limit: int) -> list[ThreadState]:
        layout, gil = self.objects.layout, self.gil_of(interpreter)
        offsets = (
            layout.thread_next,
            layout.thread_interpreter,
            layout.thread_pthread_id,
            layout.thread_identity,
        )
        found: dict[int, ThreadState] = {}
        entered: set[int] = set()
        # An interpreter that is still being set up has no GIL yet.
        address = gil and self.objects.word(interpreter + layout.interpreter_threads)
        while address:
            data = read(self.objects.memory, address, max(offsets) + 8)
            following, owner, pthread_id, identity = (word_in(data, offset) for offset in offsets)
            if owner != interpreter or address in found or len(found) >= limit:
                raise BadRead("the list of threads changed while it was read")
            found[address] = ThreadState(address, interpreter, gil, pthread_id, identity, identity)
            if layout.thread_entries and word_in(data, layout.thread_entries, 4):
                entered.add(address)
            address = following
        states = list(found.values())[::-1]
        if layout.thread_native_id is None:
            self._set_native_ids(states, entered)
        return states

    def _set_native_ids(self, states: list[ThreadState], entered: set[int]) -> None:
        """`entered` has the addresses of the states that their threads have begun to use."""
        native_ids = kernel_ids(self.objects.memory, [state.pthread_id for state in states])
        # A state can outlive its thread, as after a fork in C, and a new thread can get the same `pthread_t`.
        # Only the newest state is that thread's. The first thread's `pthread_t` is never given to another.
        replaced: set[int] = set()
        for state, native_id in zip(states[::-1], native_ids[::-1], strict=True):
            state.native_id = 0 if state.pthread_id in replaced else native_id
            if state.address in entered and state.pthread_id != states[0].pthread_id:
                replaced.add(state.pthread_id)

    def thread_names(self, interpreter: int, pthread_ids: set[int]) -> dict[int, str]:
        """The names that the `threading` module has for these threads. It may not have been imported."""
        objects, names = self.objects, {}
        with suppress(BadRead):
            if not self._active_threads.get(interpreter):
                module = self.module(interpreter, "threading")
                self._active_threads[interpreter] = module and objects.attribute(module, "_active")
            if not (active := self._active_threads[interpreter]):
                return {}
            for key, thread in objects.dict_items(active):
                with suppress(BadRead):
                    pthread_id = objects.integer(key)
                    if pthread_id in pthread_ids and (name := objects.attribute(thread, "_name")):
                        text = objects.text(name, MAX_NAME_LENGTH).value
                        # The thread may have ended meanwhile, and any text have taken its name's place.
                        if objects.attribute(thread, "_name") == name:
                            names[pthread_id] = text
                if len(names) == len(pthread_ids):
                    break
        return names

    def module(self, interpreter: int, name: str) -> int | None:
        """From `sys.modules`."""
        objects = self.objects
        modules = objects.word(interpreter + objects.layout.interpreter_modules)
        return objects.find(objects.dict_items(modules), name)

    def imported(self, interpreter: int, names: Collection[str]) -> set[str]:
        """Those of the names that are in `sys.modules`. It reads only the keys that it hasn't seen yet."""
        objects, lengths = self.objects, set(map(len, names))
        modules = objects.dict_items(objects.word(interpreter + objects.layout.interpreter_modules))
        new = [key for key, _ in modules if key not in self._module_keys]
        for key, length in zip(
            new, word_of_each(objects.memory, new, objects.layout.str_length), strict=True
        ):
            self._module_keys[key] = ""
            if length in lengths:
                with suppress(BadRead):
                    self._module_keys[key] = objects.text(key, length).value
        return set(names).intersection(self._module_keys.values())

    def context_version(self, state: ThreadState) -> int:
        """It grows with each callback of asyncio or uvloop, and with each switch of greenlets."""
        return self.objects.word(state.address + self.objects.layout.thread_context_version)
