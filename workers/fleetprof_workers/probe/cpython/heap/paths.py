"""Gives each object its shortest path from a root, by a breadth-first search of the graph.

Some paths win over shorter ones, so that a holder is the real one, and keeps its name between censuses:

1. The application's globals come before the variables of frames, which come and go.
2. Those come before registries of threads and tasks, and before what a task waits for.
3. Weak containers come last.
"""

import re
from collections import defaultdict, deque
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fleetprof.common.source_paths import is_application
from fleetprof_workers.probe.cpython.heap.graph import Graph
from fleetprof_workers.probe.cpython.heap.labels import FREE, GUESS, INTERNAL, ITEM, KEY, UNNAMED, Mode
from fleetprof_workers.probe.cpython.heap.path_tree import (
    MAX_DEPTH,
    TASKS,
    THREADS,
    TOP,
    TYPE_BITS,
    UNREACHED,
    PathTree,
)
from fleetprof_workers.probe.cpython.heap.roots import FrameRoots, Roots, registries
from fleetprof_workers.probe.cpython.heap.space import FIRST_SLOT, Flags, Ints, counting_up, distinct, pieces
from fleetprof_workers.probe.cpython.heap.type_table import HEAP_TYPE, Family, Role

_PIECE = 2**17
# With fewer objects than this, a plain loop is faster than NumPy.
_FEW = 64
_CRAWLED_OBJECTS = 2**14
_UNCLAIMED = -1
_LABEL_BITS = 20
# A smaller table of weak references stays with its container.
_MANY_WEAK_REFERENCES = 16
_ASYNCIO_FILE = re.compile(r"/python[\d.t]*/asyncio/")


class _HeldBack(NamedTuple):
    """References, each with its index in the graph."""

    holders: Ints
    edges: Ints
    targets: Ints


class Search:
    """An object's state is its node and its `Mode`, as one number."""

    def __init__(self, graph: Graph, checkpoint: Callable[[], None]) -> None:
        self._graph, self._checkpoint, self.tree = graph, checkpoint, PathTree()
        self._table, count = graph.heap.labels.table, len(graph.slots)
        self._count = count
        self._types, self._labels = graph.types.view(), graph.labels.view()
        self._targets = graph.targets.view()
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

    def _numbers(self, slots: Ints) -> Ints:
        slots = slots.astype(self._sorted_slots.dtype)
        index = np.minimum(np.searchsorted(self._sorted_slots, slots), len(self._order) - 1)
        was_read = self._sorted_slots[index] == slots
        return np.where(was_read, self._order[index], len(self._order)).astype(np.int64)

    def run(self, modules: Roots, namespaces: Roots, threads: FrameRoots, greenlets: FrameRoots) -> Ints:
        """Returns each object's node. `namespaces` are the globals of modules whose objects weren't read."""
        heap, stacks = self._graph.heap, ((THREADS, threads), (TASKS, greenlets))
        tops = [self._resolved(modules), self._resolved(namespaces)]
        variables = [(node, *self._resolved(each.variables)) for node, each in stacks]
        temporaries = [(node, *self._resolved(each.temporaries)) for node, each in stacks]
        listings = self._numbers(heap.space.slots(np.array(registries(heap, modules), np.int64)))
        referents = self._numbers(self._graph.referents.view())
        del self._order, self._sorted_slots
        coroutines = self._graph.suspended_coroutines.view()
        weak_containers = self._with_role(Role.WEAK_CONTAINER)
        weak_tables = self._tables_of(weak_containers)
        weak = self._hold_back(weak_containers)
        # A thread's object keeps the arguments of its function, whose own names for them say more.
        late = self._hold_back(np.union1d(listings[listings < self._count], self._with_role(Role.THREAD)))
        awaited, task_variables = self._hold_back_coroutines(coroutines)

        level = np.concatenate([self._step(self._start(TOP, *each)) for each in tops])
        # Frames' variables join the search at the depth of globals' attributes, since calls often only borrow
        # those.
        level = self._step(level)
        is_own = self._is_in_application(level)
        self._spread(level[is_own])
        started = [self._start(*each) for each in (*variables, (TASKS, *task_variables))]
        self._spread(np.concatenate([level[~is_own], *started]))
        self._release(late)
        self._claim_coroutines(coroutines, awaited)
        self._claim_classes()
        for each in temporaries:
            self._claim_temporaries(*each)
        self._claim_weak_references(referents)
        self._release(weak)
        self._claim_the_rest()
        nodes: Ints = self._states[:-1]  # type: ignore[assignment]
        nodes >>= 2
        self._move_weak_tables(weak_tables, nodes)
        return nodes

    def _with_role(self, role: Role) -> Ints:
        return np.flatnonzero((self._graph.heap.types.columns["role"] == role)[self._types])

    def _references(self, objects: Ints) -> tuple[Ints, Ints]:
        """The holder and the index of each reference that leaves these objects."""
        starts = self._offsets[objects].astype(np.int64)
        counts = self._offsets[objects + 1] - starts
        return np.repeat(objects, counts), counting_up(starts, counts)

    def _targets_of(self, objects: Ints, *families: Family) -> Ints:
        targets = self._targets[self._references(objects)[1]].astype(np.int64)
        targets = targets[targets < self._count]
        return targets[np.isin(self._families[self._types[targets]], families)]

    def _hold_back(self, objects: Ints) -> _HeldBack:
        """Hides their references from the search, until `_release`."""
        holders, edges = self._references(objects)
        held = _HeldBack(holders, edges, self._targets[edges].astype(np.int64))
        self._targets[edges] = self._count
        return held

    def _release(self, held: _HeldBack) -> None:
        self._targets[held.edges] = held.targets
        holders = distinct(held.holders)
        self._spread(holders[self._states[holders] != _UNCLAIMED])

    def _is_in_application(self, objects: Ints) -> Flags:
        """Whether each one's path starts at one of the application's modules."""
        is_own = [False] * len(self.tree.parents)
        for node, parent in enumerate(self.tree.parents):
            if parent == TOP:
                label = self._table[self.tree.labels[node]]
                is_own[node] = label.text == "__main__" or is_application(label.file)
            else:
                is_own[node] = is_own[parent]
        found: Flags = np.array(is_own)[self._states[objects] >> 2]
        return found

    def _hold_back_coroutines(self, coroutines: Ints) -> tuple[_HeldBack, tuple[Ints, Ints]]:
        """Also returns the labels and the objects of the variables at which paths start.

        A task can't keep itself alive. So no path starts at a future, which leads back to the tasks that wait
        for it, or at a variable of asyncio's own, such as the event in `Event.wait`.
        """
        # Before 3.11 the variables are in a frame object.
        held = self._hold_back(np.union1d(coroutines, self._targets_of(coroutines, Family.FRAME)))
        labels = np.minimum(self._labels[held.edges].astype(np.int64), len(self._table))
        is_start = np.array(
            [bool(e.file) and not _ASYNCIO_FILE.search(e.file) for e in self._table] + [False]
        )
        chosen = np.flatnonzero(is_start[labels] & (held.targets < self._count))
        roles = self._graph.heap.types.columns["role"][self._types[held.targets[chosen]]]
        chosen = chosen[roles != Role.FUTURE]
        labels, objects = labels[chosen], held.targets[chosen]
        # What `main` shares with many handlers is named after `main`, wherever each of them is in memory.
        counts, known = np.bincount(labels), distinct(labels).tolist()
        known.sort(key=lambda label: (counts[label], self._table[label].text, label))
        ranks = np.zeros(len(counts), np.int64)
        ranks[known] = np.arange(len(known))
        order = np.argsort(ranks[labels], kind="stable")
        return held, (labels[order], objects[order])

    def _claim_coroutines(self, coroutines: Ints, held: _HeldBack) -> None:
        """Each counts as a part of what holds it, such as its task. Its variables stay under <tasks>."""
        self._targets[held.edges] = held.targets
        is_part = np.zeros(self._count + 1, bool)
        is_part[held.holders] = True
        inner = np.flatnonzero(is_part[held.targets])
        # Down each chain of awaits. One that is longer than a path can be is left to <tasks>.
        for _ in range(MAX_DEPTH):
            inner = inner[self._states[held.targets[inner]] == _UNCLAIMED]
            ready = inner[self._states[held.holders[inner]] != _UNCLAIMED]
            if not len(ready):
                break
            self._states[held.targets[ready]] = self._states[held.holders[ready]]
        parts = np.union1d(coroutines, held.holders)
        self._states[parts[self._states[parts] == _UNCLAIMED]] = TASKS << 2
        labels = np.minimum(self._labels[held.edges].astype(np.int64), len(self._table))
        is_variable = np.array([bool(label.file) for label in self._table] + [False])[labels]
        self._spread(self._start(TASKS, labels[is_variable], held.targets[is_variable]))
        self._spread(parts)

    def _tables_of(self, weak_containers: Ints) -> Ints:
        """Their large sets and dicts. Before 3.11, an instance's own dict lies between."""
        near = self._targets_of(weak_containers, Family.SET, Family.DICT)
        owned = near[self._offsets[near + 1] - self._offsets[near] < _MANY_WEAK_REFERENCES]
        tables = np.union1d(near, self._targets_of(owned, Family.SET, Family.DICT))
        return tables[self._offsets[tables + 1] - self._offsets[tables] >= _MANY_WEAK_REFERENCES]

    def _claim_weak_references(self, referents: Ints) -> None:
        """A weak container drops an entry when its object dies, so the entry counts as a part of that."""
        references = self._graph.weak_references.view()
        chosen = (self._states[references] == _UNCLAIMED) & (referents < self._count)
        chosen &= self._states[referents] != _UNCLAIMED
        self._states[references[chosen]] = self._states[referents[chosen]] | Mode.CLOSED
        self._spread(references[chosen])

    def _move_weak_tables(self, tables: Ints, nodes: Ints) -> None:
        """Each goes where most of its weak references are."""
        for table in tables.tolist():
            if len(references := self._targets_of(np.array([table]), Family.WEAK_REFERENCE)):
                places, counts = np.unique(nodes[references], return_counts=True)
                nodes[table] = places[counts.argmax()]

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
        self._spread(self._start(TOP, np.array(labels, np.int64), classes[is_class]))

    def _claim_temporaries(self, node: int, functions: Ints, objects: Ints) -> None:
        """They have no names, so each is called by its type."""
        heap, chosen = self._graph.heap, self._first_unclaimed(objects)
        labels = []
        kinds = self._types[objects[chosen]].tolist()
        for number, kind in zip(functions[chosen].tolist(), kinds, strict=True):
            label = self._table[number]
            labels.append(heap.labels.number(label._replace(text=f"{label.text}<{heap.types.names[kind]}>")))
        self._spread(self._start(node, np.array(labels, np.int64), objects[chosen]))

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
                targets = self._targets[edges].astype(np.int64)
                states = self._states[holders].astype(np.int64)
                labels = self._meanings(holders, states & 3, self._labels[edges].astype(np.int64))
                is_free = (labels >= FREE.start) & (labels < FREE.stop)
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
        keys = (states << _LABEL_BITS | np.searchsorted(known, labels)) << TYPE_BITS | self._types[objects]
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
        node = state >> 2 if label in FREE else self.tree.step(state >> 2, label, type_number, example, count)
        return node << 2 | self._table[label].mode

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
                    if (key := labels[edge] << TYPE_BITS | types[target]) not in moves:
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
        is_free = label in FREE
        following = self._following(state, label, int(self._types[target]), target, 0)
        return following, is_free, TOP if is_free or state & 3 == Mode.CLOSED else following >> 2
