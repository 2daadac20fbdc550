"""The frames behind a dump's threads, in which to look for what they wait for and what they hold."""

from collections.abc import Collection
from contextlib import suppress

from fleetprof_workers.probe.cpython.code import Code, Frame
from fleetprof_workers.probe.cpython.memory import BadRead
from fleetprof_workers.probe.cpython.stacks import DecodedCopies, DecodedFrame, StackCopy
from fleetprof_workers.probe.cpython.tasks.model import Stack, SuspensionPoint
from fleetprof_workers.probe.samplers.builtin.reader.inspected_process import InspectedProcess
from fleetprof_workers.probe.samplers.builtin.reader.threads import InspectedThread


class ThreadStacks:
    """A thread's `Stack` has its pthread id as its address."""

    def __init__(self, process: InspectedProcess) -> None:
        self._process = process
        self._steps: dict[tuple[Code, int], SuspensionPoint] = {}
        self._threads: dict[int, InspectedThread] = {}
        self._stacks: dict[int, Stack] = {}
        # Those whose stacks are no longer as in the dump.
        self._moved: set[int] = set()

    def keep(self, thread: InspectedThread, copies: DecodedCopies) -> None:
        if stack := self._stack_of(thread, copies):
            self._threads[stack.address], self._stacks[stack.address] = thread, stack

    def stacks(self) -> list[Stack]:
        return list(self._stacks.values())

    def ids_of(self, addresses: Collection[int]) -> list[int]:
        known = (each for each in addresses if each in self._threads and each not in self._moved)
        return sorted(self._threads[address].inner_id for address in known)

    def refresh(self) -> None:
        """For the end of a recording. A thread that is elsewhere now than in the dump loses its id."""
        dumped, self._stacks = self._stacks, {each.address: each for each in self.read_again(self._threads)}
        for address, stack in self._stacks.items():
            if address not in dumped or _places(stack) != _places(dumped[address]):
                self._moved.add(address)

    def read_again(self, addresses: Collection[int]) -> list[Stack]:
        """As they are now, without a pause. Other addresses than those of threads are ignored."""
        found = []
        for address, thread in self._threads.items():
            with suppress(BadRead, ProcessLookupError):
                if address in addresses and thread.thread_id in self._process.threads:
                    copies = self._process.read(thread, thread.position()).copies
                    found.append(self._stack_of(thread, self._process.copier.decode(copies)))
        return list(filter(None, found))

    def _stack_of(self, thread: InspectedThread, copies: DecodedCopies) -> Stack | None:
        if not thread.states:
            return None
        stack = Stack(thread.states[0].pthread_id)
        for copy, decoded in copies:
            fields = dict(zip(copy.addresses, copy.frames, strict=True)) if decoded else {}
            for frame in reversed(decoded or []):
                instruction = self._process.stacks.fields_in_order(fields[frame[0]])[2]
                stack.steps.append(self._step(copy, frame, instruction))
                stack.frames.append(frame[0])
        return stack if stack.steps else None

    def _step(self, copy: StackCopy, frame: DecodedFrame, instruction: int) -> SuspensionPoint:
        (address, code, place), objects = frame, self._process.objects
        if (code, instruction) not in self._steps:
            position = code.position_of(objects, instruction, address, copy.read)
            step = SuspensionPoint(code, position, place, code.local_count(objects), is_in_call=True)
            self._steps[code, instruction] = step
        return self._steps[code, instruction]


def _places(stack: Stack) -> list[Frame]:
    return [step.frame for step in stack.steps]
