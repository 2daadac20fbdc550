"""Labels say how one object refers to another. A template has the label of each word of a span of memory."""

from array import array
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from fleetprof_workers.probe.cpython.heap.space import FIRST_SLOT, Ints


class Mode(IntEnum):
    """What the references that leave an object mean, given how the object was reached."""

    # A dict's keys are data.
    PLAIN = 0
    # They are an instance's attributes, which can also be made from data.
    ATTRIBUTES = 1
    # They are the names in a module or a class.
    GLOBALS = 2
    # Everything below counts as a part of the holder.
    CLOSED = 3


class Label(NamedTuple):
    text: str = ""
    mode: Mode = Mode.PLAIN
    # The address of a string that completes `text`.
    address: int = 0
    # The file of a module, or of a local variable's function.
    file: str = ""
    # Before 3.11: the address of the code whose name starts `text`, and lacks its class.
    code: int = 0


# SKIP is no reference. GUESS is a word of a C struct that may be one. VALUE is named by the word before it.
SKIP, GUESS, ITEM, KEY, VALUE, UNNAMED, INSTANCE_DICT, NAMESPACE, CONTENT, INTERNAL = range(10)
_FIXED = [
    *(Label(f"<{name}>") for name in ("skip", "guess", "item", "key", "value", "attribute")),
    *(Label(mode=mode) for mode in (Mode.ATTRIBUTES, Mode.GLOBALS, Mode.PLAIN, Mode.CLOSED)),
]
# With these, the target is a part of its holder, as an instance's dict is. They add no step to a path.
FREE = range(INSTANCE_DICT, INTERNAL + 1)
_LENGTH_BITS = 16
_MAX_TEMPLATE_WORDS = 2**23


class Labels:
    """A label from FIRST_SLOT on is not in this table: it is the slot of a dict's key."""

    def __init__(self) -> None:
        self.table = list(_FIXED)
        self._numbers: dict[Label, int] = {}
        self._words = array("q")
        self._templates: dict[tuple[int, ...], int] = {}
        self.guesses = self.template([GUESS])
        self.items = self.template([ITEM])

    def number(self, label: Label) -> int:
        if label not in self._numbers:
            if len(self.table) == FIRST_SLOT:
                return UNNAMED
            self._numbers[label] = len(self.table)
            self.table.append(label)
        return self._numbers[label]

    def named(self, text: str, mode: Mode = Mode.PLAIN) -> int:
        return self.number(Label(text, mode))

    def template(self, labels: Sequence[int]) -> int:
        """A span that is longer than its template repeats it."""
        key = tuple(labels[: 2**_LENGTH_BITS - 1]) or (SKIP,)
        if key not in self._templates:
            if len(self._words) > _MAX_TEMPLATE_WORDS:
                return self.guesses
            self._templates[key] = len(self._words) << _LENGTH_BITS | len(key)
            self._words.extend(key)
        return self._templates[key]

    def at(self, templates: Ints, positions: Ints) -> Ints:
        words = np.frombuffer(self._words, np.int64)
        places: Ints = (templates >> _LENGTH_BITS) + positions % (templates & 2**_LENGTH_BITS - 1)
        return words[places]
