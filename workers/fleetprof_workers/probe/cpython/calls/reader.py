"""Reads from a stack's frames what its library calls are working on."""

import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from fleetprof_workers.probe.cpython.calls.descriptors import descriptor_of
from fleetprof_workers.probe.cpython.calls.known_calls import COMPILED_DRIVERS, KnownCall, known_call
from fleetprof_workers.probe.cpython.calls.sql import MAX_READ_LENGTH, without_literals
from fleetprof_workers.probe.cpython.code import MAX_NAME_LENGTH, Read
from fleetprof_workers.probe.cpython.memory import BadRead, read, word_in, word_of_each
from fleetprof_workers.probe.cpython.stacks import POINTER_MASK
from fleetprof_workers.probe.cpython.variables import LiveFrame, Variables

_MAX_OPERANDS = 16


@dataclass(slots=True)
class CallFacts:
    descriptor: int | None = None
    # As the library was given it: `NAME:PORT`, a name, or a path.
    host: str = ""
    statement: str = ""
    lookup: str = ""
    # In the target's PID namespace.
    child: int = 0
    lock_file: str = ""
    connects: bool = False
    awaits_reply: bool = False


class CallReader:
    def __init__(self, variables: Variables) -> None:
        self._objects, self._variables = variables.objects, variables

    def facts_of(self, frames: Sequence[LiveFrame], read_frame: Read, *, is_task: bool = False) -> CallFacts:
        """`frames` are outermost first. An outer call's statement still has its parameters apart."""
        facts = CallFacts()
        self._variables.forget()
        for frame in frames:
            if call := known_call(frame[1].name, frame[1].file):
                with suppress(BadRead):
                    self._add(facts, call, frame, read_frame, is_task=is_task)
        if frames and not (is_task or facts.statement):
            with suppress(BadRead):
                facts.statement = self._compiled_statement(frames[-1], read_frame)
        facts.awaits_reply |= bool(facts.statement)
        return facts

    def _add(
        self, facts: CallFacts, call: KnownCall, frame: LiveFrame, read_frame: Read, *, is_task: bool
    ) -> None:
        variables = self._variables
        text, integer = (
            partial(variables.text, frame, read_frame),
            partial(variables.integer, frame, read_frame),
        )
        facts.connects |= call.connects
        facts.awaits_reply |= call.awaits_reply
        facts.statement = facts.statement or without_literals(text(call.statement, MAX_READ_LENGTH))
        facts.lookup = facts.lookup or text(call.lookup)
        facts.lock_file = facts.lock_file or text(call.lock_file)
        facts.child = facts.child or integer(call.child)
        if not facts.host and (host := text(call.host)):
            port = 0 if host.startswith("/") else integer(call.port)
            facts.host = f"[{host}]:{port}" if port and ":" in host else f"{host}:{port}" if port else host
        if is_task and (stream := variables.find(frame, read_frame, call.stream)):
            facts.descriptor = descriptor_of(variables.instances, stream)

    def _compiled_statement(self, frame: LiveFrame, read_frame: Read) -> str:
        """From the operands of the frame's call: a driver's method, its object, and the statement.

        Slots above the call hold stale values. But a call's result takes its method's slot, so a method that
        is still there has not returned.
        """
        objects, layout, (address, code) = self._objects, self._objects.layout, frame
        depth = word_in(read(objects.memory, code.address + layout.code_stack_size, 4), 0)
        if (count := min(depth, _MAX_OPERANDS)) < 3:
            return ""
        first = address + layout.frame_locals + 8 * code.local_count(objects)
        slots = [slot & POINTER_MASK for slot in struct.unpack(f"<{count}Q", read_frame(first, 8 * count))]
        types = word_of_each(objects.memory, slots[:-2], layout.object_type)
        for index, kind in enumerate(types):
            with suppress(BadRead):
                if kind and objects.type_at(kind).name == "method_descriptor":
                    owner, name = objects.words(slots[index] + layout.object_head, 2)
                    driver = objects.type_at(owner).name.partition(".")[0]
                    if self._variables.text_at(name, MAX_NAME_LENGTH) in COMPILED_DRIVERS.get(driver, ()):
                        return without_literals(self._variables.text_at(slots[index + 2], MAX_READ_LENGTH))
        return ""
