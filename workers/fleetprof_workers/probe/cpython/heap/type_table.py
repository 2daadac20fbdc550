"""The types of a heap: each one's name, its size, and which words of an instance refer to other objects."""

import struct
from enum import IntEnum
from itertools import repeat
from typing import NamedTuple

import numpy as np

from fleetprof.common.compat import Self
from fleetprof_workers.probe.cpython.heap import names
from fleetprof_workers.probe.cpython.heap.labels import (
    CONTENT,
    GUESS,
    INSTANCE_DICT,
    INTERNAL,
    NAMESPACE,
    SKIP,
    Labels,
    Mode,
)
from fleetprof_workers.probe.cpython.heap.refcounts import is_live
from fleetprof_workers.probe.cpython.heap.space import Ints, Space, distinct
from fleetprof_workers.probe.cpython.instances import object_members
from fleetprof_workers.probe.cpython.memory import word_in
from fleetprof_workers.probe.cpython.objects import MANAGED_DICT, Objects

# Bits of tp_flags.
MANAGED_WEAK_LIST = 1 << 3
HEAP_TYPE, READY, HAS_GC, METATYPE = 1 << 9, 1 << 12, 1 << 14, 1 << 31
MAX_TYPES = 2**18
_MAX_BASES = 64
_MAX_MEMBERS = 1024
_MAX_BASIC_BYTES = 2**24
_MAX_BODY_WORDS = 2048


class _TypeGroup(IntEnum):
    """Each member is declared with the tp_names of its types. Members are numbered in order, from 0."""

    type_names: tuple[str, ...]

    def __new__(cls, *type_names: str) -> Self:
        member = int.__new__(cls, len(cls.__members__))
        member._value_, member.type_names = int(member), type_names
        return member


class Family(_TypeGroup):
    """A built-in type with a layout of its own, and its subclasses."""

    OTHER = ()
    INT = "int"
    FLOAT = "float"
    STR = "str"
    BYTES = "bytes"
    BYTEARRAY = "bytearray"
    TUPLE = "tuple"
    LIST = "list"
    DICT = "dict", "frozendict"
    SET = "set", "frozenset"
    TYPE = "type"
    MODULE = "module"
    FUNCTION = "function"
    CELL = "cell"
    CODE = "code"
    FRAME = "frame"
    GENERATOR = "generator", "async_generator"
    COROUTINE = "coroutine"
    EXCEPTION = "BaseException"
    TRACEBACK = "traceback"
    WEAK_REFERENCE = (
        "weakref.ReferenceType",
        "weakref.ProxyType",
        "weakref.CallableProxyType",
        # Their names in older versions.
        "weakref",
        "weakproxy",
        "weakcallableproxy",
    )
    ORDERED_DICT = "collections.OrderedDict"
    DEQUE = "collections.deque"
    SIMPLE_QUEUE = "_queue.SimpleQueue"
    STRING_IO = "_io.StringIO"
    ARRAY = "array.array"
    NDARRAY = "numpy.ndarray"
    GREENLET = "greenlet.greenlet"
    TENSOR = "torch._C.TensorBase", "torch._C._TensorBase"
    ARROW_ARRAY = "pyarrow.lib.Array"
    ARROW_CHUNKS = "pyarrow.lib.ChunkedArray"
    ARROW_TABLE = "pyarrow.lib.Table"
    ARROW_BATCH = "pyarrow.lib.RecordBatch"
    IMAGE = "ImagingCore"


class Role(_TypeGroup):
    """A type whose references the search for paths treats in a special way, and its subclasses."""

    NONE = ()
    WEAK_CONTAINER = "WeakSet", "WeakValueDictionary", "WeakKeyDictionary"
    THREAD = "Thread"
    FUTURE = "_asyncio.Future", "Future"


_FAMILIES = {name: family for family in Family for name in family.type_names}
_ROLES = {name: role for role in Role for name in role.type_names}
# The label of the words in a family's own struct that have no other. The default is SKIP.
_OTHER_WORDS = {
    Family.TYPE: GUESS,
    Family.EXCEPTION: GUESS,
    Family.GENERATOR: GUESS,
    Family.COROUTINE: GUESS,
    Family.SIMPLE_QUEUE: GUESS,
    Family.STRING_IO: GUESS,
    Family.CELL: CONTENT,
    **dict.fromkeys(list(Family)[Family.TENSOR : Family.IMAGE], GUESS),
}
# References that no member describes: a field of the layout, and its name in Python.
_NAMED_FIELDS = {
    Family.EXCEPTION: {
        "exception_args": "args",
        "exception_traceback": "__traceback__",
        "exception_context": "__context__",
        "exception_cause": "__cause__",
    },
    Family.TRACEBACK: {"traceback_next": "tb_next"},
    Family.FRAME: {"frame_object_back": "f_back"},
    Family.WEAK_REFERENCE: {"weakref_callback": "__callback__"},
    Family.FUNCTION: {"function_defaults": "__defaults__", "function_keyword_defaults": "__kwdefaults__"},
}
_COLUMNS = (
    "address",
    "family",
    "role",
    "flags",
    "basic_size",
    "item_size",
    "dict_offset",
    # The bytes that are allocated before an instance's address.
    "prefix_size",
    # The words that follow an instance's header, up to the last that can be a reference, and their template.
    "body_words",
    "body",
)


class _Header(NamedTuple):
    name: str
    flags: int
    basic_size: int
    item_size: int
    dict_offset: int
    weak_list_offset: int
    base: int
    # The names of its own members that hold objects, by offset.
    members: dict[int, str]


class TypeTable:
    """Numbers the types as they are met. 0 is what is not a type."""

    def __init__(self, space: Space, objects: Objects, labels: Labels) -> None:
        self._space, self._objects, self._labels, self._layout = space, objects, labels, objects.layout
        self._numbers: dict[int, int] = {}
        self._headers: dict[int, _Header] = {}
        # Untouched rows take no memory.
        self.columns = {name: np.zeros(MAX_TYPES, np.int64) for name in _COLUMNS}
        # A class's name lacks its module.
        self.names = [""]

    def numbers(self, addresses: Ints) -> Ints:
        found = distinct(addresses)
        numbers = np.fromiter(map(self._numbers.get, found.tolist(), repeat(0)), np.int64, len(found))
        if len(new := np.flatnonzero((numbers == 0) & (self._space.slots(found) > 0))):
            for index in self._types_among(found, new).tolist():
                numbers[index] = self._add(int(found[index]))
        return numbers[np.searchsorted(found, addresses)]

    def _types_among(self, addresses: Ints, indexes: Ints) -> Ints:
        """A type's type is a metatype, and following types from there ends at `type`, which is its own."""
        space, layout = self._space, self._layout
        current = addresses[indexes]
        for wanted in (READY, READY | METATYPE, READY | METATYPE, READY | METATYPE):
            following = space.words(current + layout.object_type)
            kept = np.flatnonzero(space.slots(following) > 0)
            kept = kept[space.words(current[kept] + layout.type_flags) & wanted == wanted]
            indexes, current = indexes[kept], following[kept]
        return indexes[np.flatnonzero(space.words(current + layout.object_type) == current)]

    def _header(self, address: int) -> _Header:
        if address not in self._headers:
            layout = self._layout
            data = self._space.read(address, layout.type_static_size)
            offsets = (
                layout.type_flags,
                layout.type_basic_size,
                layout.type_item_size,
                layout.type_dict_offset,
                layout.type_weak_list_offset,
                layout.type_base,
            )
            flags, size, item, dict_at, weak_at, base = (
                struct.unpack_from("<q", data, o)[0] for o in offsets
            )
            name = names.c_name(self._objects, word_in(data, layout.type_name))
            table = object_members(self._space.read, word_in(data, layout.type_members), _MAX_MEMBERS)
            members = {offset: text for offset, at in table if (text := names.c_name(self._objects, at))}
            self._headers[address] = _Header(name, flags, size, item, dict_at, weak_at, base, members)
        return self._headers[address]

    def _add(self, address: int) -> int:
        layout, header, number = self._layout, self._header(address), len(self.names)
        sizes_fit = (
            0 <= header.item_size < 2**16 and layout.object_head <= header.basic_size < _MAX_BASIC_BYTES
        )
        name = header.name
        if header.flags & HEAP_TYPE and "." not in name:
            qualified = word_in(self._space.read(address + layout.type_qualified_name, 8), 0)
            name = names.dotted_name(self._objects, qualified) or name
        if number == MAX_TYPES or not sizes_fit or not is_live(self._space, layout, address):
            del self._headers[address]
            return 0
        bases = [header]
        while bases[-1].base and len(bases) < _MAX_BASES:
            bases.append(self._header(bases[-1].base))
        # A class can be called `set` too, but only a type written in C has a dot in its tp_name.
        known = [b for b in bases if b.name in _FAMILIES and ("." in b.name or not b.flags & HEAP_TYPE)]
        family = _FAMILIES[known[0].name] if known else Family.OTHER
        body = self._body(family, bases, known[0].basic_size if known else 0)
        prefix = 16 * bool(header.flags & HAS_GC and not layout.free_threaded)
        prefix += 16 * bool(header.flags & (MANAGED_DICT | MANAGED_WEAK_LIST))
        role = next((_ROLES[base.name] for base in bases if base.name in _ROLES), Role.NONE)
        row = (address, family, role, *header[1:5], prefix, len(body), self._labels.template(body))
        for column, value in zip(self.columns.values(), row, strict=True):
            column[number] = value
        self.names.append(name or "<unnamed type>")
        self._numbers[address] = number
        return number

    def _body(self, family: Family, bases: list[_Header], family_size: int) -> list[int]:
        layout, labels, header = self._layout, self._labels, bases[0]
        if family in (Family.INT, Family.BYTES, Family.TUPLE):
            # Their items come first, so a subclass can add no field.
            return []
        known = {offset: labels.named(name) for base in bases for offset, name in base.members.items()}
        other, end = _OTHER_WORDS.get(family, SKIP), header.basic_size
        if family in (Family.FUNCTION, Family.CODE):
            known, other = {}, INTERNAL
        if family == Family.CODE and layout.code_bytecode_object:
            # Numbers come first, and a table of bytes is before the file's name.
            numbers = range(layout.object_head, layout.code_bytecode_object, 8)
            known, end = dict.fromkeys([*numbers, layout.code_file - 8], SKIP), layout.code_line_table + 8
        elif family == Family.CODE:
            # Bytecode and caches follow. The words before `co_names` include `co_consts`.
            known = dict.fromkeys(range(layout.code_names + 16, layout.code_local_names, 8), SKIP)
            known[layout.object_size], end = SKIP, layout.code_line_table + 8
        elif family == Family.FUNCTION:
            known = dict.fromkeys(range(layout.function_closure + 40, end, 8), GUESS)
            known[layout.function_globals] = labels.named("__globals__", Mode.ATTRIBUTES)
            # Its builtins, and its closure, whose cells have names.
            known[layout.function_globals + 8] = known[layout.function_closure] = SKIP
            known[layout.function_name] = INTERNAL
        elif family == Family.FRAME and layout.has_heap_frames:
            # `frames.py` finds the rest.
            known = {}
        elif family in (Family.GENERATOR, Family.COROUTINE) and layout.generator_frame_object:
            # Its frame and then its code, which later versions have inside it.
            known |= {layout.generator_frame_object: CONTENT, layout.generator_frame_object + 8: INTERNAL}
        elif family in (Family.GENERATOR, Family.COROUTINE):
            end = layout.generator_frame
        for field, name in _NAMED_FIELDS.get(family, {}).items():
            known[getattr(layout, field)] = labels.named(name)
        known[header.weak_list_offset] = SKIP
        known[header.dict_offset] = NAMESPACE if family in (Family.MODULE, Family.TYPE) else INSTANCE_DICT
        offsets = range(layout.object_head, end - 7, 8)[:_MAX_BODY_WORDS]
        body = [known.get(offset, other if offset < family_size else GUESS) for offset in offsets]
        while body and body[-1] == SKIP:
            body.pop()
        return body
