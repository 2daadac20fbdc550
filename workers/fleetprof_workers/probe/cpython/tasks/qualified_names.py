"""Names such as `Lock.acquire` before 3.11, whose code objects know only `acquire`.

A task's waits are recognised by these names. Each function returns the code's own name if it finds no better.
"""

from contextlib import suppress

from fleetprof_workers.probe.cpython.code import MAX_NAME_LENGTH, Code
from fleetprof_workers.probe.cpython.memory import BadRead
from fleetprof_workers.probe.cpython.objects import Objects
from fleetprof_workers.probe.cpython.values import local_names


def of_generator(objects: Objects, code: Code, generator: int) -> str:
    with suppress(BadRead):
        return _checked(objects, code, generator + (objects.layout.generator_name or 0))
    return code.name


def of_call(objects: Objects, code: Code, frame: int) -> str:
    """A method is in the class of `self`, in `cls` or in a base, as a function with this very code."""
    layout = objects.layout
    with suppress(BadRead):
        for base in _classes_of(objects, code, frame):
            found = objects.find(objects.dict_items(objects.word(base + layout.type_dict)), code.name)
            if found and objects.type_of(found).name == "classmethod":
                found = objects.word(found + layout.object_head)
            is_function = found and objects.type_of(found).name == "function"
            if found and is_function and objects.word(found + layout.function_code) == code.address:
                return _checked(objects, code, found + layout.function_name)
    return code.name


def _classes_of(objects: Objects, code: Code, frame: int) -> list[int]:
    layout, names = objects.layout, local_names(objects, code)
    if not (name := next((name for name in ("self", "cls") if name in names), None)):
        return []
    value = objects.word(frame + layout.frame_locals + 8 * names.index(name))
    if objects.type_of(value).name == "cell":
        value = objects.word(value + layout.cell_value)
    return objects.bases_of(objects.word(value + layout.object_type) if name == "self" else value)


def _checked(objects: Objects, code: Code, field: int) -> str:
    """`functools.wraps` gives a wrapper the name of another function."""
    name = objects.text(objects.word(field), MAX_NAME_LENGTH).value
    return name if name.endswith(f".{code.name}") else code.name
