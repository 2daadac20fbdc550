"""One census, from the interpreter's runtime state to the named paths."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import chain
from typing import NamedTuple, Protocol

import numpy as np

from fleetprof_workers.probe.cpython.heap import roots
from fleetprof_workers.probe.cpython.heap.batch import Heap
from fleetprof_workers.probe.cpython.heap.frames import qualify_labels
from fleetprof_workers.probe.cpython.heap.graph import Graph
from fleetprof_workers.probe.cpython.heap.labels import Labels
from fleetprof_workers.probe.cpython.heap.paths import Search
from fleetprof_workers.probe.cpython.heap.report import HolderReport, HolderRow, Path
from fleetprof_workers.probe.cpython.heap.space import HeapMemory, RangeSet, Space
from fleetprof_workers.probe.cpython.heap.sweep import Sweep
from fleetprof_workers.probe.cpython.heap.type_table import TypeTable
from fleetprof_workers.probe.cpython.identify import Symbols, find_runtime
from fleetprof_workers.probe.cpython.memory import BadRead
from fleetprof_workers.probe.cpython.tasks.model import MappedLibraries

# What is deeper than this is mostly linked lists. The sweep finds all their links at once.
_ROUNDS_BEFORE_SWEEP = 48


class Stop(Exception):
    """Ends the reading early. The census then reports what it has."""


class CensusMonitor(Protocol):
    def reading(self, objects: int, size: int, memory_needed: int) -> None:
        """Called often, with the objects and bytes so far and the memory to finish in. May raise `Stop`."""

    def pace(self) -> None:
        """Called during long work before the reading."""

    def searching(self) -> None:
        """Called often once the reading is over."""


class CensusResult(NamedTuple):
    version: int
    types: list[tuple[str, int, int]]
    paths: list[Path]
    holders: list[HolderRow]
    tracked_objects: int
    skipped_objects: int
    # Of threads and greenlets.
    unread_stacks: int
    padding_bytes: int
    untouched_bytes: int
    # None where the allocator is unknown, or the sweep didn't end.
    free_bytes: int | None
    is_partial: bool
    device_bytes: int


def take_census(
    memory: HeapMemory, libraries: MappedLibraries, symbols: Symbols, monitor: CensusMonitor
) -> CensusResult:
    """Raises BadRead or UnknownInterpreter."""
    space, labels = Space(memory), Labels()
    runtime = find_runtime(space, symbols)
    objects = runtime.objects
    heap = Heap(space, objects, labels, TypeTable(space, objects, labels))
    modules, threads = roots.modules(heap, runtime), roots.threads(heap, runtime, monitor.pace)
    graph, greenlets = Graph(heap, monitor.reading), roots.FrameRoots(heap)
    sweep, is_partial = Sweep(graph), True
    with suppress(Stop):
        _enqueue(graph, modules, threads.variables, threads.temporaries)
        graph.follow(_ROUNDS_BEFORE_SWEEP)
        sweep.run()
        graph.follow()
        # Nothing lists greenlets, so their frames have to wait until the objects are known.
        addresses = graph.greenlets.view().tolist()
        greenlets = roots.greenlets(heap, runtime, libraries, addresses, graph.checkpoint)
        _enqueue(graph, greenlets.variables, greenlets.temporaries)
        graph.follow()
        is_partial = False
    graph.end()
    if not len(graph.slots):
        raise BadRead("its modules are not objects of a known layout")

    qualify_labels(heap)
    namespaces = roots.namespaces(heap, modules, threads.namespaces | greenlets.namespaces)
    search = Search(graph, monitor.searching)
    nodes = search.run(modules, namespaces, threads, greenlets)
    report = HolderReport(
        graph, search.tree, nodes, {labels.table[label].text for label in (modules | namespaces).values()}
    )
    buffers = RangeSet(np.concatenate([np.empty((0, 2), np.int64), *heap.large_buffers]))
    return CensusResult(
        version=objects.layout.version,
        types=report.types(),
        paths=report.paths(),
        holders=report.holders(),
        tracked_objects=graph.tracked,
        skipped_objects=graph.skipped,
        unread_stacks=threads.unread_stacks + greenlets.unread_stacks,
        padding_bytes=graph.padding_bytes,
        untouched_bytes=buffers.size
        - int(space.resident_bytes(buffers.starts, buffers.ends - buffers.starts).sum()),
        free_bytes=None if is_partial or objects.layout.free_threaded else sweep.free_bytes,
        is_partial=is_partial,
        device_bytes=heap.device_bytes,
    )


def _enqueue(graph: Graph, *groups: Iterable[int]) -> None:
    graph.enqueue(np.fromiter(chain(*groups), np.uint64).astype(np.int64), is_guess=True)
