"""The task or greenlet that another works for."""

from collections.abc import Iterator

from fleetprof_workers.probe.cpython.memory import BadRead, word_in
from fleetprof_workers.probe.cpython.tasks.futures import FIRST_CALLBACK, OTHER_CALLBACKS
from fleetprof_workers.probe.cpython.variables import Variables

_MAX_FUTURES, _MAX_CALLBACKS, _MAX_CAPTURED, _MAX_FIELDS = 24, 4, 8, 40
# From a callback's object to the task that owns it: asyncio's task group, and anyio's.
_OWNERS = (("_parent_task",), ("cancel_scope", "_host_task"))


def awaiting_tasks(variables: Variables, future: int) -> Iterator[int]:
    """The tasks that await a future or a task, the nearest first.

    A future's callbacks lead to whatever waits for it: a task's wake-up, or a closure that holds another
    future, as those of `gather`, `wait`, `shield` and `run_in_executor` do.
    """
    queue = [future]
    for current in queue:
        for callback in _callbacks(variables, current):
            for other in _captured(variables, callback):
                classes = variables.instances.class_names(other)
                if "_asyncio.Future" in classes and other not in queue and len(queue) < _MAX_FUTURES:
                    queue.append(other)
                    if "_asyncio.Task" in classes:
                        yield other


def _callbacks(variables: Variables, future: int) -> list[int]:
    instances, head = variables.instances, variables.objects.layout.object_head
    if "_asyncio.Future" not in instances.class_names(future):
        return instances.items(variables.step(future, "_done_callbacks"), _MAX_CALLBACKS)
    data = variables.head(future)
    others = word_in(data, head + OTHER_CALLBACKS)
    # Each of the others is a tuple of a callback and its context.
    pairs = instances.items(others, _MAX_CALLBACKS) if others else []
    return list(
        filter(None, [word_in(data, head + FIRST_CALLBACK), *(variables.step(p, "0") for p in pairs)])
    )


def _captured(variables: Variables, callback: int) -> list[int]:
    objects, instances, layout = variables.objects, variables.instances, variables.objects.layout
    second_field = word_in(variables.head(callback), layout.object_head + 8)
    match variables.type_name(callback):
        case "builtin_function_or_method":
            return [second_field]
        case "TaskWakeupMethWrapper":
            return [objects.word(callback + layout.object_head)]
        case "functools.partial":
            return instances.items(second_field, _MAX_CAPTURED)
        case "method":
            values = [second_field]
        case "function":
            cells = instances.items(objects.word(callback + layout.function_closure), _MAX_CAPTURED)
            values = [value for cell in cells if (value := objects.word(cell + layout.cell_value))]
        case _:
            return []
    for group in [each for each in values if variables.type_name(each) == "TaskGroup"]:
        for steps in _OWNERS:
            owner = group
            for step in steps:
                owner = owner and variables.step(owner, step)
            values.append(owner)
    return list(filter(None, values))


def spawning_greenlet(variables: Variables, greenlet: int) -> int:
    """gevent's class is compiled. Its one weak reference to a greenlet is to the one that spawned it."""
    instances, head = variables.instances, variables.objects.layout.object_head
    # The base class's own fields come first, and the first of them lists weak references to this one.
    for field in _fields(
        variables, greenlet + head + 24, variables.objects.type_of(greenlet).basic_size - head - 24
    ):
        if instances.class_name(field) in ("ReferenceType", "weakref"):
            other = variables.objects.word(field + head)
            if other != greenlet and "greenlet.greenlet" in instances.class_names(other):
                return other
    return 0


def current_greenlet_at(variables: Variables, hub: int) -> int:
    """The address of the pointer to the running greenlet of a hub's thread.

    A greenlet's C++ object points to the main greenlet, and that one's to the thread's state. The state
    starts with the main greenlet and the running one.
    """
    objects, body = variables.objects, variables.objects.layout.object_head + 16
    for main in _fields(variables, objects.word(hub + body), 8 * _MAX_FIELDS):
        if variables.instances.class_names(main)[:1] == ["greenlet.greenlet"]:
            for state in _fields(variables, objects.word(main + body), 8 * _MAX_FIELDS):
                pair = objects.memory.gather((state, 16))
                if pair and (word_in(pair, 0), word_in(pair, 8)) == (main, hub):
                    return state + 8
    raise BadRead("the hub's thread has no state")


def _fields(variables: Variables, address: int, size: int) -> list[int]:
    words = variables.objects.words(address, max(min(size // 8, _MAX_FIELDS), 0))
    return [word for word in words if word > 4096 and not word % 8]
