"""Finds the node that a target is on."""

import difflib
import time
from collections import defaultdict
from collections.abc import Iterable

from fleetprof.api.auth.callers import Caller
from fleetprof.common.errors import FleetprofError
from fleetprof.common.process_key import ProcessKey
from fleetprof.common.text import shorten
from fleetprof.model.codes import ErrorCode
from fleetprof.model.requests import Target
from fleetprof.store.nodes import KnownNode, Nodes

_CACHE_SECONDS = 1.0
# The kernel's fixed id for the initial PID namespace, from which every process is visible.
_HOST_PID_NAMESPACE = 0xEFFFFFFC


class NodeIndex:
    """A snapshot of the nodes, indexed by id and by address."""

    def __init__(self, nodes: Iterable[KnownNode]) -> None:
        self._by_id = {node.node_id: node for node in nodes}
        self._by_ip: dict[str, list[KnownNode]] = defaultdict(list)
        for node in self._by_id.values():
            for address in node.addresses:
                self._by_ip[address].append(node)
        # Searching for similar names is slow, and a batch can repeat one mistake thousands of times.
        self._hints_left = 20

    def locate(self, target: Target) -> KnownNode:
        if target.node_id:
            return self.named(target.node_id)
        if target.ip:
            at_address = _prefer_expected(self._by_ip.get(target.ip, []))
            if not at_address:
                raise self._unknown(f"No node has the address {shorten(target.ip, 100)}.")
            return _only(at_address, f"`ip` {target.ip} is ambiguous, since several nodes share it")
        key = ProcessKey.parse(target.process_key or "")
        return self._on_same_kernel(key) if key else self.sole()

    def named(self, node_id: str) -> KnownNode:
        if node := self._by_id.get(node_id):
            return node
        self._hints_left -= 1
        near = difflib.get_close_matches(node_id, self._by_id, 1) if self._hints_left > 0 else []
        hint = f" Did you mean {near[0]}?" if near else ""
        raise self._unknown(f"No node is registered as {shorten(node_id, 100)!r}.{hint}")

    def sole(self) -> KnownNode:
        if not self._by_id:
            raise self._unknown("No node is registered.")
        return _only(_prefer_expected(self._by_id.values()), "Several nodes are registered")

    def _on_same_kernel(self, key: ProcessKey) -> KnownNode:
        here = _prefer_expected(
            node for node in self._by_id.values() if node.registration.boot_id == key.boot_id
        )
        if not here:
            raise self._unknown("No agent runs on the machine that this `process_key` is from.")

        def preference(node: KnownNode) -> tuple[bool, bool, bool]:
            namespace = node.registration.pid_namespace
            return node.online, namespace == key.pid_namespace, namespace == _HOST_PID_NAMESPACE

        return max(here, key=preference)

    def _unknown(self, detail: str) -> FleetprofError:
        remedy = "`fleetprof nodes` lists them."
        if not self._by_id:
            remedy = (
                "Start `fleetprof-agent` on the node, or check that the token isn't limited to other nodes."
            )
        return FleetprofError(ErrorCode.UNKNOWN_NODE, detail, remedy)


def _prefer_expected(nodes: Iterable[KnownNode]) -> list[KnownNode]:
    """A node that has just gone silent still counts. Otherwise its pids would be sent to another node."""
    nodes = list(nodes)
    return [node for node in nodes if node.is_expected] or nodes


def _only(nodes: list[KnownNode], ambiguity: str) -> KnownNode:
    if len(nodes) > 1:
        names = shorten(", ".join(node.node_id for node in nodes[:50]), 200)
        raise FleetprofError(
            ErrorCode.INVALID_REQUEST, f"{ambiguity}: {names}.", "Name one with `node_id` (--node)."
        )
    return nodes[0]


class Locator:
    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes
        self._cache: dict[str, tuple[float, KnownNode]] = {}

    async def node_index(self, caller: Caller) -> NodeIndex:
        return NodeIndex(filter(caller.allows_node, await self._nodes.all()))

    async def locate(self, caller: Caller, target: Target) -> KnownNode:
        if target.node_id and (node := await self._named(target.node_id)):
            caller.require_labels(node.labels)
            return node
        return (await self.node_index(caller)).locate(target)

    def forget(self, node_id: str) -> None:
        self._cache.pop(node_id, None)

    async def _named(self, node_id: str) -> KnownNode | None:
        until, node = self._cache.get(node_id, (0.0, None))
        if time.monotonic() > until:
            self.forget(node_id)
            if node := await self._nodes.get(node_id):
                self._cache[node_id] = (time.monotonic() + _CACHE_SECONDS, node)
        return node
