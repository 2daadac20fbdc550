"""The tree of paths. Objects whose paths read the same, such as all the strings in one list, share a node."""

from array import array

from fleetprof_workers.probe.cpython.heap.labels import GUESS, ITEM, KEY

# The first nodes. Modules are the children of TOP, like the other three.
TOP, THREADS, TASKS, UNREACHED = range(4)
# Steps without a name. Their nodes are told apart by the type of their objects.
ANONYMOUS = (GUESS, ITEM, KEY)
MAX_DEPTH = 24
# Dicts in dicts keep this many steps. More are a chain or a tree.
_NESTED_CONTAINERS = 3
_MAX_NODES = 400_000
TYPE_BITS = _NODE_BITS = 20


class PathTree:
    """A parent always has a lower number than its children."""

    def __init__(self) -> None:
        # A node's type is that of the first object to reach it.
        self.parents, self.labels, self.types, self.depths = (array("q", [0] * 4) for _ in range(4))
        # How many objects the last step leads to, and one of them.
        self.arrivals, self.examples = array("q", [0] * 4), array("q", [0] * 4)
        self._children: dict[int, int] = {}

    def step(self, node: int, label: int, type_number: int, example: int, count: int) -> int:
        key = (label << TYPE_BITS | type_number * (label in ANONYMOUS)) << _NODE_BITS | node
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
