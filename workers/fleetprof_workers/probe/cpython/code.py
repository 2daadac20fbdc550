"""Code objects: a function's name and file, and the line of each instruction."""

from bisect import bisect_right
from collections.abc import Callable
from contextlib import suppress

from fleetprof_workers.probe.cpython.line_tables import line_ranges
from fleetprof_workers.probe.cpython.memory import BadRead, word_in
from fleetprof_workers.probe.cpython.objects import Objects

# Function, file and line.
Frame = tuple[str, str, int]
# Takes an address and a size.
Read = Callable[[int, int], bytes]

MAX_NAME_LENGTH = 512
MAX_FILE_LENGTH = 1024
_MAX_LINE_TABLE_BYTES = 2**20
_MAX_LINE = 2**31 - 1
# A bit of co_flags.
_COROUTINE = 0x80


class Code:
    """A copy of one code object.

    CPython gives a freed object's address to the next one. So `regions` and `fingerprint` say which bytes to
    read, and what they must be, to know that the address still holds this code.
    """

    def __init__(self, objects: Objects, address: int) -> None:
        layout = objects.layout
        self.address = address
        pointers = (layout.code_name, layout.code_file, layout.code_line_table)
        header = objects.header(address, max(layout.code_bytecode or 0, max(pointers) + 8), "code")
        name_at, file_at, table_at = (word_in(header, offset) for offset in pointers)
        name, file = objects.text(name_at, MAX_NAME_LENGTH), objects.text(file_at, MAX_FILE_LENGTH)
        table = objects.bytes_at(table_at, _MAX_LINE_TABLE_BYTES)
        self.name, self.file = name.value, file.value
        # Tuples that together name a frame's variables, in the order of their slots.
        offsets = (layout.code_local_names, layout.code_cell_names, layout.code_free_names)
        self.name_tuples = [word_in(header, offset) for offset in offsets if offset]
        self._local_count = layout.code_local_count and word_in(header, layout.code_local_count, 4)
        self.exception_table = (
            word_in(header, layout.code_exception_table) if layout.code_exception_table else 0
        )
        self.is_coroutine = bool(word_in(header, layout.code_flags, 4) & _COROUTINE)
        # The address of the first instruction, and the number of instructions, of two bytes each.
        if layout.code_bytecode_object:
            holder = word_in(header, layout.code_bytecode_object)
            self.bytecode = holder + layout.bytes_data
            self.length = objects.word(holder + layout.object_size) // 2
        else:
            self.bytecode = address + (layout.code_bytecode or 0)
            self.length = word_in(header, layout.object_size)
        # A frame that is before this instruction is still being set up.
        offset = layout.code_first_traceable
        self.first_traceable = word_in(header, offset, 4) if offset else 0
        self._first_line = word_in(header, layout.code_first_line, 4)
        self._ranges = line_ranges(layout.line_table_format, table, self._first_line)
        # A frame that has not begun is at -1, and on the line of its `def`.
        self._ends, self._lines = [0], [self._first_line]
        # Whether its frames' variables are wanted. None until that has been asked.
        self.is_notable: bool | None = None
        # By a frame's instruction field. None for a frame that is being set up.
        self.frames: dict[int, Frame | None] = {}

        # This part of the header never changes, and from 3.12 on it has a serial number.
        start, end = layout.code_first_line, max(pointers) + 8
        self.regions, self.fingerprint = [address + start, max(end - start, 0)], header[start:end]
        if layout.code_version is None or not word_in(header, layout.code_version, 4):
            # New strings often get the old ones' addresses too, so compare their content.
            table = table[:64]
            self.regions += [*name.region, *file.region, table_at + layout.bytes_data, len(table)]
            self.fingerprint += name.raw + file.raw + table

    def local_count(self, objects: Objects) -> int:
        """The slots of a frame that come before its value stack."""
        if self._local_count is None:
            self._local_count = sum(
                objects.word(names + objects.layout.object_size) for names in self.name_tuples
            )
        return self._local_count

    def variable_names(self, objects: Objects, limit: int) -> list[int]:
        """The address of each slot's name. Before 3.11, an argument that is in a cell has two slots."""
        return [name for names in self.name_tuples for name in objects.tuple_items(names, limit)][:limit]

    def position_of(self, objects: Objects, instruction: int, frame: int, read_frame: Read) -> int:
        """The index of a frame's instruction, from the frame's field for it. -1 before the first."""
        layout, bytecode = objects.layout, self.bytecode
        if layout.frame_bytecode_index is not None and layout.code_bytecode_copies is not None:
            # Each thread of a free-threaded build runs its own copy of the bytecode.
            with suppress(BadRead):
                if index := word_in(read_frame(frame + layout.frame_bytecode_index, 4), 0):
                    copies = objects.word(self.address + layout.code_bytecode_copies)
                    bytecode = objects.word(copies + 8 + 8 * index)
        step = layout.frame_instruction_step
        position = instruction // step if step else (instruction - bytecode) // 2
        if not -1 <= position < self.length:
            raise BadRead("a frame's instruction is not in its code")
        return position

    def line_span(self) -> range:
        self.line_of(self.length - 1)
        return range(self._first_line, max(self._first_line, *self._lines) + 1)

    def line_of(self, instruction: int) -> int:
        """0 for an instruction without a line. The table is decoded only as far as is needed."""
        while instruction >= self._ends[-1]:
            end, line = next(self._ranges, (instruction + 1, 0))
            self._ends.append(end)
            self._lines.append(line if 0 < line <= _MAX_LINE else 0)
        return self._lines[bisect_right(self._ends, instruction)]
