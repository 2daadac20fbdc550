"""Finds the functions that a process has loaded from some files, by a search of its memory."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from fleetprof_workers.probe.cpython.code import MAX_FILE_LENGTH, MAX_NAME_LENGTH, Code
from fleetprof_workers.probe.cpython.identify import Symbols
from fleetprof_workers.probe.cpython.memory import BadRead, aligned_offsets
from fleetprof_workers.probe.cpython.objects import Objects


class Definition(NamedTuple):
    """A `def`. Its lines start at its first decorator."""

    qualified_name: str
    lines: range


def loaded_functions(
    objects: Objects, symbols: Symbols, chunks: Iterable[tuple[int, bytes]], files: Collection[str]
) -> Iterator[tuple[str, Definition]]:
    """Each with its file. `chunks` are the addresses and the bytes of the memory to search."""
    layout = objects.layout
    # Before 3.11, only a function knows the qualified name of its code.
    by_function = layout.has_heap_frames
    if not (type_address := symbols("PyFunction_Type" if by_function else "PyCode_Type")):
        return
    file_at = cache(lambda address: objects.text(address, MAX_FILE_LENGTH).value)
    seen, pointer = set(), type_address.to_bytes(8, "little")
    for place in (start + at for start, data in chunks for at in aligned_offsets(pointer, data, 8)):
        with suppress(BadRead):
            found = place - layout.object_type
            address = objects.word(found + layout.function_code) if by_function else found
            if address in seen or file_at(objects.word(address + layout.code_file)) not in files:
                continue
            code = Code(objects, address)
            name = code.name
            if by_function:
                name = objects.text(objects.word(found + layout.function_name), MAX_NAME_LENGTH).value
            # `functools.wraps` gives a wrapper the name of another function.
            if name.rpartition(".")[2] == code.name.rpartition(".")[2] and not name.endswith(">"):
                seen.add(address)
                yield code.file, Definition(name, code.line_span())
