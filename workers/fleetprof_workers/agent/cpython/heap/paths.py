"""Gives each object its shortest path from a root, by a breadth-first search of the graph.

Objects whose paths read the same, such as all the strings in one list, share a node of the tree of paths.
"""

from array import array
from collections import defaultdict, deque
from collections.abc import Callable

import numpy as np

from fleetprof_workers.agent.cpython.heap.graph import Graph
from fleetprof_workers.agent.cpython.heap.labels import GUESS, INTERNAL, ITEM, KEY, UNNAMED, Mode
from fleetprof_workers.agent.cpython.heap.roots import FrameRoots, Roots
from fleetprof_workers.agent.cpython.heap.space import FIRST_SLOT, Ints, counting_up, distinct, pieces
from fleetprof_workers.agent.cpython.heap.type_table import HEAP_TYPE, Family

# The first nodes. Modules are the children of TOP, like the other three.
TOP, THREADS, TASKS, UNREACHED = range(4)
# Steps without a name. Their nodes are told apart by the type of their objects.
ANONYMOUS = (GUESS, ITEM, KEY)
MAX_DEPTH = 24
# Dicts in dicts keep this many steps. More are a chain or a tree.
_NESTED_CONTAINERS = 3
_MAX_NODES = 400_000
_PIECE = 2**17
# With fewer objects than this, a plain loop is faster than NumPy.
_FEW = 64
_CRAWLED_OBJECTS = 2**14
_UNCLAIMED = -1
_TYPE_BITS = _LABEL_BITS = _NODE_BITS = 20


class PathTree:
    """A parent always has a lower number than its children."""

    def __init__(self) -> None:
        # A node's type is that of the first object to reach it.
        self.parents, self.labels, self.types, self.depths = (array("q", [0] * 4) for _ in range(4))
        # How many objects the last step leads to, and one of them.
        self.arrivals, self.examples = array("q", [0] * 4), array("q", [0] * 4)
        self._children: dict[int, int] = {}

    def step(self, node: int, label: int, type_number: int, example: int, count: int) -> int:
        key = (label << _TYPE_BITS | type_number * (label in ANONYMOUS)) << _NODE_BITS | node
        child = self._children.get(key)
        if child is None:
            child = self._repeated(node, label, type_number)
            if child is None:
                if self.depths[node] >= MAX_DEPTH or len(self.parents) >= _MAX_NODES:
                    return node
                child = len(self.parents)
                self.parents.append(node)
                self.labels.append(label)
                self.types.append(type_number)
                self.depths.append(self.depths[node] + 1)
                self.arrivals.append(0)
                self.examples.append(example)
            if len(self._children) < 2 * _MAX_NODES:
                self._children[key] = child
        self.arrivals[child] += count
        return child

    def _repeated(self, node: int, label: int, type_number: int) -> int | None:
        """An earlier step with the same label between the same types: `head.next.next` is `head.next`."""
        step, same = (self.types[node], label, type_number), []
        # The first two steps are a module and its global.
        while self.depths[node] > 2:
            if (self.types[self.parents[node]], self.labels[node], self.types[node]) == step:
                same.append(node)
            node = self.parents[node]
        return same[0] if len(same) >= (_NESTED_CONTAINERS if label in ANONYMOUS else 1) else None


class Search:
    """An object's state is its node and its `Mode`, as one number."""

    def __init__(self, graph: Graph, checkpoint: Callable[[], None]) -> None:
        self._graph, self._checkpoint, self.tree = graph, checkpoint, PathTree()
        self._table, count = graph.heap.labels.table, len(graph.slots)
        self._types, self._labels, self._targets = (
            graph.types.view(),
            graph.labels.view(),
            graph.targets.view(),
        )
        self._offsets = np.zeros(count + 1, np.uint32)
        np.cumsum(graph.degrees.view(), out=self._offsets[1:])
        self._order = np.argsort(graph.slots.view()).astype(np.uint32)
        self._sorted_slots = graph.slots.view()[self._order]
        # From here on a target is an object's number. One more object stands for all that were not read.
        for first in range(0, len(self._targets), _PIECE):
            self._targets[first : first + _PIECE] = self._numbers(self._targets[first : first + _PIECE])
            checkpoint()
        self._states = np.full(count + 1, _UNCLAIMED, np.int32)
        self._states[count] = TOP
        self._families = graph.heap.types.columns["family"]
        self._is_dict = np.isin(self._families, (Family.DICT, Family.ORDERED_DICT))
        self._code_names = distinct(np.concatenate([np.array([0]), *graph.heap.code_names]))
        self._is_free = np.array([label.free for label in self._table] + [False])

    def _numbers(self, slots: Ints) -> Ints:
        slots = slots.astype(self._sorted_slots.dtype)
        index = np.minimum(np.searchsorted(self._sorted_slots, slots), len(self._order) - 1)
        return np.where(self._sorted_slots[index] == slots, self._order[index], len(self._order)).astype(
            np.int64
        )

    def run(self, modules: Roots, threads: FrameRoots, greenlets: FrameRoots) -> Ints:
        """Returns each object's node. Of paths of equal length, a global's wins over a frame's."""
        stacks = ((THREADS, threads), (TASKS, greenlets))
        module_roots = self._resolved(modules)
        variables = [(node, *self._resolved(each.variables)) for node, each in stacks]
        temporaries = [(node, *self._resolved(each.temporaries)) for node, each in stacks]
        del self._order, self._sorted_slots
        level = self._step(self._start(TOP, *module_roots))
        coroutines = self._graph.suspended_coroutines.view()
        coroutines = coroutines[self._states[coroutines] == _UNCLAIMED]
        self._states[coroutines] = TASKS << 2
        # A frame's variable counts as far as a global's attribute, since a call often borrows a global's.
        level = np.concatenate([self._step(level), *(self._start(*each) for each in variables)])
        self._spread(np.concatenate([level, self._step(coroutines)]))
        self._claim_classes()
        for each in temporaries:
            self._claim_temporaries(*each)
        self._claim_the_rest()
        nodes: Ints = self._states[:-1]  # type: ignore[assignment]
        nodes >>= 2
        return nodes

    def _resolved(self, roots: Roots) -> tuple[Ints, Ints]:
        """Their labels and their objects."""
        addresses = np.fromiter(roots, np.uint64).astype(np.int64)
        return np.fromiter(roots.values(), np.int64), self._numbers(self._graph.heap.space.slots(addresses))

    def _start(self, node: int, labels: Ints, objects: Ints) -> Ints:
        chosen = self._first_unclaimed(objects)
        return self._claim(np.full(len(chosen), node << 2), labels[chosen], objects[chosen])

    def _claim_classes(self) -> None:
        """Those that no global leads to."""
        heap = self._graph.heap
        left = np.flatnonzero(self._states == _UNCLAIMED)
        classes = left[self._families[self._types[left]] == Family.TYPE]
        addresses = heap.space.addresses(self._graph.slots.view()[classes].astype(np.int64))
        numbers = heap.types.numbers(addresses)
        is_class = heap.types.columns["flags"][numbers] & HEAP_TYPE != 0
        labels = [heap.labels.named(heap.types.names[n]) for n in numbers[is_class].tolist()]
        self._spread_from(TOP, labels, classes[is_class])

    def _claim_temporaries(self, node: int, functions: Ints, objects: Ints) -> None:
        """They have no names, so each is called by its type."""
        heap, chosen = self._graph.heap, self._first_unclaimed(objects)
        labels = []
        for number, kind in zip(
            functions[chosen].tolist(), self._types[objects[chosen]].tolist(), strict=True
        ):
            label = self._table[number]
            labels.append(heap.labels.number(label._replace(text=f"{label.text}<{heap.types.names[kind]}>")))
        self._spread_from(node, labels, objects[chosen])

    def _spread_from(self, node: int, new_labels: list[int], objects: Ints) -> None:
        self._is_free = np.array([label.free for label in self._table] + [False])
        self._spread(self._start(node, np.array(new_labels, np.int64), objects))

    def _claim_the_rest(self) -> None:
        """First what nothing refers to, and then cycles."""
        left = np.flatnonzero(self._states == _UNCLAIMED)
        is_held = np.zeros(len(self._states), bool)
        starts = self._offsets[left].astype(np.int64)
        for which, skip, take in pieces(self._offsets[left + 1] - starts, _PIECE):
            is_held[self._targets[counting_up(starts[which] + skip, take)]] = True
        for heads in (left[~is_held[left]], left):
            for first in range(0, len(heads), _PIECE):
                some = heads[first : first + _PIECE]
                self._spread(self._start(UNREACHED, np.full(len(some), GUESS), some))

    def _spread(self, level: Ints) -> None:
        while len(level):
            level = self._step(level) if len(level) > _FEW else self._crawl(level)

    def _first_unclaimed(self, objects: Ints) -> Ints:
        """The indexes, in order, at which each unclaimed object first appears."""
        chosen = np.flatnonzero(self._states[objects] == _UNCLAIMED)
        return chosen[np.sort(np.unique(objects[chosen], return_index=True)[1])]

    def _step(self, level: Ints) -> Ints:
        """Claims what these objects refer to. Returns those of the next level that refer to anything."""
        found, pending = [level[:0]], deque([level])
        while pending:
            if len(sources := pending.popleft()) > _PIECE:
                pending.extendleft(np.array_split(sources, len(sources) // _PIECE + 1)[::-1])
                continue
            starts = self._offsets[sources].astype(np.int64)
            for which, skip, take in pieces(self._offsets[sources + 1] - starts, _PIECE):
                edges = counting_up(starts[which] + skip, take)
                chosen = self._first_unclaimed(self._targets[edges])
                holders, edges = np.repeat(sources[which], take)[chosen], edges[chosen]
                targets, states = (
                    self._targets[edges].astype(np.int64),
                    self._states[holders].astype(np.int64),
                )
                labels = self._meanings(holders, states & 3, self._labels[edges].astype(np.int64))
                is_free = self._is_free[np.minimum(labels, len(self._is_free) - 1)]
                pending.append(self._claim(states[is_free], labels[is_free], targets[is_free]))
                found.append(self._claim(states[~is_free], labels[~is_free], targets[~is_free]))
                self._checkpoint()
        return np.concatenate(found)

    def _meanings(self, holders: Ints, modes: Ints, labels: Ints) -> Ints:
        """A dict's key may be a path's name only in a namespace, and in an instance only if code has it."""
        in_dict, is_key = self._is_dict[self._types[holders]], labels >= FIRST_SLOT
        labels = np.where((labels == KEY) & (modes != Mode.PLAIN), INTERNAL, labels)
        labels[is_key & (in_dict & (modes == Mode.PLAIN) | (modes == Mode.CLOSED))] = ITEM
        doubtful = np.flatnonzero((labels >= FIRST_SLOT) & ~(in_dict & (modes == Mode.GLOBALS)))
        index = np.searchsorted(self._code_names, labels[doubtful], "right") - 1
        labels[doubtful[self._code_names[index] != labels[doubtful]]] = UNNAMED
        return labels

    def _claim(self, states: Ints, labels: Ints, objects: Ints) -> Ints:
        """Gives each object the state that follows its holder's. Returns those that refer to anything."""
        known = distinct(labels)
        keys = (states << _LABEL_BITS | np.searchsorted(known, labels)) << _TYPE_BITS | self._types[objects]
        _, first, group, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
        columns = (states[first], labels[first], self._types[objects[first]], objects[first], counts)
        following = np.array(list(map(self._following, *(column.tolist() for column in columns))), np.int32)
        self._states[objects] = following[group]
        return objects[self._offsets[objects + 1] > self._offsets[objects]]

    def _following(self, state: int, label: int, type_number: int, example: int, count: int) -> int:
        if state & 3 == Mode.CLOSED:
            return state
        if label >= FIRST_SLOT:
            return self.tree.step(state >> 2, label, type_number, example, count) << 2
        _, mode, is_free, *_ = self._table[label]
        node = state >> 2 if is_free else self.tree.step(state >> 2, label, type_number, example, count)
        return node << 2 | mode

    def _crawl(self, level: Ints) -> Ints:
        """As `_step`, for as many levels as stay narrow, such as those of a linked list."""
        offsets, targets, labels, states, types = (
            each.data for each in (self._offsets, self._targets, self._labels, self._states, self._types)
        )
        queue, arrivals, context = deque(level.tolist()), self.tree.arrivals, None
        known: dict[tuple[int, int], dict[int, tuple[int, bool, int]]] = defaultdict(dict)
        for _ in range(_CRAWLED_OBJECTS):
            if not 0 < len(queue) <= _FEW:
                break
            holder = queue.popleft()
            edge, end, state = offsets[holder], offsets[holder + 1], states[holder]
            if end - edge > _FEW:
                queue.appendleft(holder)
                break
            # The links of a chain share their moves.
            if (state, types[holder]) != context:
                moves = known[context := (state, types[holder])]
            while edge < end:
                if states[target := targets[edge]] == _UNCLAIMED:
                    if (key := labels[edge] << _TYPE_BITS | types[target]) not in moves:
                        moves[key] = self._move(state, holder, labels[edge], target)
                    states[target], is_free, arrival = moves[key]
                    arrivals[arrival] += 1
                    if offsets[target + 1] > offsets[target]:
                        (queue.appendleft if is_free else queue.append)(target)
                edge += 1
        self._checkpoint()
        return self._step(np.array(queue, np.int64))

    def _move(self, state: int, holder: int, label: int, target: int) -> tuple[int, bool, int]:
        """The target's state, whether it is on its holder's level, and its node if it arrives there."""
        label = int(self._meanings(np.array([holder]), np.array([state & 3]), np.array([label]))[0])
        is_free = label < FIRST_SLOT and self._table[label].free
        following = self._following(state, label, int(self._types[target]), target, 0)
        return following, is_free, TOP if is_free or state & 3 == Mode.CLOSED else following >> 2
