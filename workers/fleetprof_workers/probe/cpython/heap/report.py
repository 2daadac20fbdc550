"""Names the heavy paths and the types, and picks the objects to call holders."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np

from fleetprof_workers.probe.cpython.heap import names
from fleetprof_workers.probe.cpython.heap.graph import Graph
from fleetprof_workers.probe.cpython.heap.labels import GUESS, ITEM, KEY, Label
from fleetprof_workers.probe.cpython.heap.path_tree import ANONYMOUS, TASKS, THREADS, TOP, UNREACHED, PathTree
from fleetprof_workers.probe.cpython.heap.space import FIRST_SLOT, Ints
from fleetprof_workers.probe.cpython.heap.type_table import HEAP_TYPE, Family
from fleetprof_workers.probe.cpython.memory import BadRead, word_in

# A lighter path is counted in its parent. `fleetprof.profile.diff.census_detail` relies on this value.
_MIN_PATH_SHARE = 1e-4
_MAX_TYPES = 1000
_MAX_HOLDERS = 20
# An object's parts are named instead of it if each has a tenth of its bytes, and together most of them.
_PART_SHARE, _PARTS_SHARE = 0.1, 0.7
_MANY_ENTRIES = 100
_MAX_ENTRIES = 2**40
_PIECE = 2**18
# Each root's name in a stack, and in `HolderRow.root`.
_ROOTS = {THREADS: ("<threads>", "thread"), TASKS: ("<tasks>", "task"), UNREACHED: ("<no path>", "none")}
# Unnamed fields of C structs that are worth a name, by the types of the holder and of the field.
_FIELD_NAMES = {("functools._lru_cache_wrapper", "dict"): "<lru_cache>"}
_CONTAINERS = (Family.DICT, Family.ORDERED_DICT, Family.LIST, Family.TUPLE, Family.DEQUE, Family.SET)


class Path(NamedTuple):
    # An index into the list of paths, or None for a root.
    parent: int | None
    name: str
    file: str
    # Without those of longer paths.
    objects: int
    bytes: int


class HolderRow(NamedTuple):
    path: str
    file: str
    root: str
    type: str
    entries: int | None
    instances: int
    objects: int
    bytes: int


class HolderReport:
    def __init__(self, graph: Graph, tree: PathTree, nodes: Ints, module_names: set[str]) -> None:
        self._graph, self._heap, self._tree, self._module_names = graph, graph.heap, tree, module_names
        self._type_name, self._name = cache(self._read_type_name), cache(self._read_name)
        self._objects, self._bytes = self._add_up(nodes, len(tree.parents))
        for node in range(len(tree.parents) - 1, TOP, -1):
            self._objects[tree.parents[node]] += self._objects[node]
            self._bytes[tree.parents[node]] += self._bytes[node]
        least = _MIN_PATH_SHARE * self._bytes[TOP]
        self._children: dict[int, list[int]] = defaultdict(list)
        for node, parent in enumerate(tree.parents):
            if node != TOP and self._objects[node] and (self._bytes[node] >= least or parent == TOP):
                self._children[parent].append(node)

    def _add_up(self, groups: Ints, length: int) -> tuple[list[int], list[int]]:
        """The objects and the bytes in each group."""
        sizes, totals = self._graph.sizes.view(), np.zeros((2, length))
        for first in range(0, len(groups), _PIECE):
            some = slice(first, first + _PIECE)
            totals += [np.bincount(groups[some], weights, length) for weights in (None, sizes[some])]
        return list(map(int, totals[0].tolist())), list(map(int, totals[1].tolist()))

    def types(self) -> list[tuple[str, int, int]]:
        """Each name, count and bytes, the largest first."""
        counts, sizes = self._add_up(self._graph.types.view(), len(self._heap.types.names))
        totals: dict[str, tuple[int, int]] = {}
        for rank, number in enumerate(sorted(range(len(sizes)), key=lambda number: -sizes[number])):
            if counts[number]:
                name = self._type_name(number) if rank < _MAX_TYPES else "<other types>"
                count, size = totals.get(name, (0, 0))
                totals[name] = (count + counts[number], size + sizes[number])
        return sorted(((name, *total) for name, total in totals.items()), key=lambda row: (-row[2], row[0]))

    def paths(self) -> list[Path]:
        found: list[Path] = []
        pending: list[tuple[int | None, int]] = [(None, node) for node in self._children[TOP]]
        for parent, node in pending:
            children = self._children[node]
            pending += [(len(found), child) for child in children]
            path, file = self._name(node)
            if self._tree.labels[node] in (ITEM, KEY):
                path += f": {self._type_name(self._tree.types[node])}"
            objects, size = (
                own[node] - sum(own[c] for c in children) for own in (self._objects, self._bytes)
            )
            found.append(Path(parent, path, file, objects, size))
        return found

    def holders(self) -> list[HolderRow]:
        """The largest first. None is below another."""
        variables = [(root, node) for root in self._children[TOP] for node in self._children[root]]
        variables.sort(key=lambda pair: -self._bytes[pair[1]])
        found = [
            HolderRow(
                *self._name(node),
                _ROOTS[root][1] if root in _ROOTS else "global",
                self._type_name(self._graph.types.view()[self._example(node)]),
                self._entries(node),
                self._tree.arrivals[node],
                self._objects[node],
                self._bytes[node],
            )
            for root, variable in variables[:_MAX_HOLDERS]
            for node in self._holders_under(variable)
        ]
        return sorted(found, key=lambda holder: -holder.bytes)[:_MAX_HOLDERS]

    def _holders_under(self, node: int) -> list[int]:
        parts = list(self._parts(node))
        is_split = sum(self._bytes[part] for part in parts) >= _PARTS_SHARE * self._bytes[node]
        return parts if parts and is_split else [node]

    def _parts(self, node: int) -> Iterator[int]:
        """A private or unnamed part is worth naming only as a large container. A DataFrame stays whole."""
        for child in self._children[node]:
            if self._tree.arrivals[child] == 1 and self._bytes[child] >= _PART_SHARE * self._bytes[node]:
                label = self._tree.labels[child]
                is_public = label not in ANONYMOUS and not self._label(label).text.startswith("_")
                for part in self._holders_under(child):
                    if is_public or (self._entries(part) or 0) >= _MANY_ENTRIES:
                        yield part

    def _example(self, node: int) -> int:
        """One of the node's objects. A closure's cell stands for its content."""
        graph, number = self._graph, self._tree.examples[node]
        if self._family(number) == Family.CELL and graph.degrees.view()[number]:
            content = int(graph.targets.view()[graph.degrees.view()[:number].sum()])
            return content if content < len(graph.slots) else number
        return number

    def _family(self, number: int) -> int:
        return int(self._heap.types.columns["family"][self._graph.types.view()[number]])

    def _entries(self, node: int) -> int | None:
        number, space, layout = self._example(node), self._heap.space, self._heap.layout
        if self._tree.arrivals[node] != 1 or (family := self._family(number)) not in _CONTAINERS:
            return None
        address = space.address(int(self._graph.slots.view()[number]))
        offset = layout.set_used if family == Family.SET else layout.object_size
        length = word_in(space.read(address + offset, 8), 0)
        return length if length < _MAX_ENTRIES else None

    def _label(self, number: int) -> Label:
        if number < FIRST_SLOT:
            return self._heap.labels.table[number]
        return Label(names.identifier(self._heap.objects, self._heap.space.address(number)) or "<attribute>")

    def _read_name(self, node: int) -> tuple[str, str]:
        """The whole path, and the file of its root."""
        if node in _ROOTS:
            return _ROOTS[node][0], ""
        tree, objects = self._tree, self._heap.objects
        parent, number = tree.parents[node], tree.labels[node]
        label = self._label(number)
        if parent == TOP:
            return label.text, label.file
        path, file = self._name(parent)
        if number in (ITEM, KEY):
            return path + ("[*]" if number == ITEM else ".keys()"), file
        if number == GUESS:
            name = self._type_name(tree.types[node])
            if parent in _ROOTS:
                return f"{path} {name}", file
            holder = self._type_name(self._graph.types.view()[self._example(parent)])
            return f"{path}.{_FIELD_NAMES.get((holder, name), f'<{name}>')}", file
        text = label.text
        if label.address:
            text += names.identifier(objects, label.address) or "<variable>"
        return (text, label.file) if parent in _ROOTS and label.file else (f"{path}.{text}", file)

    def _read_type_name(self, number: int) -> str:
        objects, types = self._heap.objects, self._heap.types
        name = types.names[number]
        if types.columns["flags"][number] & HEAP_TYPE:
            with suppress(BadRead):
                namespace = objects.word(int(types.columns["address"][number]) + objects.layout.type_dict)
                module = names.dotted_name(objects, objects.find(objects.dict_items(namespace), "__module__"))
                is_known = module in self._module_names and module != "builtins"
                if is_known and not name.startswith(f"{module}."):
                    return f"{module}.{name}"
        return name
