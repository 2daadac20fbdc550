"""Names such as `Lock.acquire` before 3.11, whose code objects know only `acquire`.

A task's waits are recognised by these names. Each function returns the code's own name if it finds no better.
"""

from contextlib import suppress

from fleetprof_workers.agent.cpython.code import MAX_NAME_LENGTH, Code
from fleetprof_workers.agent.cpython.memory import BadRead
from fleetprof_workers.agent.cpython.objects import Objects
from fleetprof_workers.agent.cpython.values import local_names

_MAX_BASES = 32


def of_generator(objects: Objects, code: Code, generator: int) -> str:
    with suppress(BadRead):
        return _checked(objects, code, generator + (objects.layout.generator_name or 0))
    return code.name


def of_call(objects: Objects, code: Code, frame: int) -> str:
    """For a method: it is in the class of `self` or in a base, as a function that has this very code."""
    layout = objects.layout
    with suppress(BadRead):
        if "self" not in (names := local_names(objects, code)):
            return code.name
        instance = objects.word(frame + layout.frame_locals + 8 * names.index("self"))
        if objects.type_of(instance).name == "cell":
            instance = objects.word(instance + layout.cell_value)
        bases = objects.word(objects.word(instance + layout.object_type) + layout.type_mro)
        for base in objects.tuple_items(bases, _MAX_BASES):
            found = objects.find(objects.dict_items(objects.word(base + layout.type_dict)), code.name)
            is_function = found and objects.type_of(found).name == "function"
            if found and is_function and objects.word(found + layout.function_code) == code.address:
                return _checked(objects, code, found + layout.function_name)
    return code.name


def _checked(objects: Objects, code: Code, field: int) -> str:
    """`functools.wraps` gives a wrapper the name of another function."""
    name = objects.text(objects.word(field), MAX_NAME_LENGTH).value
    return name if name.endswith(f".{code.name}") else code.name
