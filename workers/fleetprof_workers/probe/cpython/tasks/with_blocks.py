"""Who holds a lock. Inside `with lock:`, the lock's exit method is on the frame's value stack."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from fleetprof_workers.probe.cpython.memory import BadRead
from fleetprof_workers.probe.cpython.tasks.frames import FrameReader
from fleetprof_workers.probe.cpython.tasks.model import Stack, Task, by_steps

# Of `contextlib`. The `with` block may be in the suspended generator that one of them has.
_MANAGERS = ("_GeneratorContextManager", "_AsyncGeneratorContextManager")
_MAX_MANAGERS = 3


def holders_among(
    frames: FrameReader, alike: Sequence[Sequence[Stack]], locks: Collection[int]
) -> dict[int, list[int]]:
    """By lock, the addresses of the stacks that are inside a `with` block of it."""
    holders, lock_types = defaultdict(list), set(frames.type_names_of(list(locks))) - {""}
    if not lock_types:
        return {}
    for stacks in alike:
        with suppress(BadRead):
            for lock, holder in _held(frames, stacks, lock_types, _MAX_MANAGERS):
                if lock in locks:
                    holders[lock].append(holder)
    return dict(holders)


def _held(
    frames: FrameReader, stacks: Sequence[Stack], lock_types: set[str], managers_left: int
) -> Iterator[tuple[int, int]]:
    """The first stack shows which slots are worth reading in the others."""
    steps = stacks[0].steps
    for depth, (step, frame) in enumerate(zip(steps, stacks[0].frames, strict=True)):
        offsets = frames.value_stack(step, frame)
        if not step.is_in_call and depth + 1 < len(steps) and steps[depth + 1].name == "__aenter__":
            # The exit method of the block that it is entering is there too, just below the awaitable.
            offsets = offsets[: -2 if frames.objects.layout.minor < 15 else -3]
        first = frames.receivers([frame + offset for offset in offsets])
        for offset, value, name in zip(offsets, first, frames.type_names_of(first), strict=True):
            is_manager = name in _MANAGERS and managers_left > 0
            if is_manager and not any(_held_inside(frames, [(value, 0)], lock_types, managers_left)):
                continue
            if is_manager or name in lock_types:
                values = frames.receivers([stack.frames[depth] + offset for stack in stacks])
                held = [(value, stack.address) for value, stack in zip(values, stacks, strict=True)]
                yield from _held_inside(frames, held, lock_types, managers_left) if is_manager else held


def _held_inside(
    frames: FrameReader, managers: list[tuple[int, int]], lock_types: set[str], managers_left: int
) -> Iterator[tuple[int, int]]:
    """`managers` has each manager with the address of the stack that is in its block."""
    generators = []
    for manager, holder in managers:
        with suppress(BadRead):
            generators.append(Task(holder, "asyncio", frames.objects.attribute(manager, "gen") or 0))
    frames.read_coroutines(generators)
    for stacks in by_steps(each for each in generators if each.steps and not each.has_changed):
        yield from _held(frames, stacks, lock_types, managers_left - 1)
