"""Turns an alert's labels into the selector of its processes. It does no I/O."""

import glob
import ipaddress
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from typing import NamedTuple
from urllib.parse import urlsplit

from pydantic import ValidationError

from fleetprof.common.errors import FleetprofError
from fleetprof.common.globs import matches
from fleetprof.common.text import printable, shorten
from fleetprof.model.codes import ErrorCode
from fleetprof.model.requests import Selector
from fleetprof.model.rules import EVERY_PROCESS, NODE, AlertCondition
from fleetprof.store.nodes import KnownNode

# A rule without a `map` uses the first of these whose first label the alert has.
_POD_MAP = {"pod": "k8s_pod", "namespace": "k8s_namespace"}
_DEFAULT_MAPS = (_POD_MAP, {"node": NODE}, {"instance": NODE})
_NAME = "alertname"
_DESCRIPTION_LENGTH = 400


class Fallback(NamedTuple):
    """If `pod` selects no process, the alert is about `node`."""

    pod: Selector
    node: Selector


def describe(labels: Mapping[str, str]) -> str:
    others = ", ".join(f"{key}={value}" for key, value in labels.items() if key != _NAME)
    text = labels.get(_NAME, "without a name") + (f" ({others})" if others else "")
    return shorten(printable(text), _DESCRIPTION_LENGTH)


def used_labels(condition: AlertCondition, labels: Mapping[str, str]) -> dict[str, str]:
    """Prometheus treats an empty label as a missing one."""
    present = {key: value for key, value in labels.items() if value}
    mapped = chain(*_DEFAULT_MAPS) if condition.map is None else condition.map
    keys = (_NAME, *condition.labels, *mapped)
    return {key: shorten(present[key], 256) for key in keys if key in present}


def _map_for(condition: AlertCondition, labels: Mapping[str, str]) -> dict[str, str]:
    if condition.map is not None:
        return condition.map
    found = next((each for each in _DEFAULT_MAPS if next(iter(each)) in labels), {})
    return {key: target for key, target in found.items() if key in labels}


def selector_for(
    base: Selector, condition: AlertCondition, labels: Mapping[str, str], nodes: Sequence[KnownNode]
) -> Selector:
    """Narrows the rule's selector, and never widens it. Raises if no process can match."""
    mapping = _map_for(condition, labels)
    if not mapping and condition.map is None and base == EVERY_PROCESS:
        raise unmatched("It has no label pod, node or instance, and the rule has no selector.")
    narrowed = base.model_dump()
    for key, target in mapping.items():
        if key not in labels:
            raise unmatched(f"It has no label {key}, which the rule's `map` needs.")
        value = labels[key]
        if target == NODE:
            named = _nodes_named(value, nodes)
            if not named:
                raise unmatched(f"No node has the id or the address {shorten(_host_of(value), 100)}.")
            nodes = [node for node in named if node.may_match(base)]
            narrowed["nodes"] = [node.node_id for node in nodes]
        else:
            narrowed["labels"][target] = glob.escape(value)
        if not (nodes if target == NODE else matches(value, base.labels.get(target, "*"))):
            raise unmatched(f"Its label {key} is outside the rule's selector, {shorten(str(base), 300)}.")
    try:
        return Selector(**narrowed)
    except ValidationError:
        raise unmatched("Its labels are too long or too many for a selector.") from None


def fallback_for(
    base: Selector, condition: AlertCondition, labels: Mapping[str, str], nodes: Sequence[KnownNode]
) -> Fallback | None:
    """An alert about a node has the `pod` of the exporter that measured it."""
    if condition.map is None and "pod" in labels:
        with suppress(FleetprofError):
            pod = selector_for(EVERY_PROCESS, condition, labels, nodes)
            if others := {key: labels[key] for key in ("node", "instance") if key in labels}:
                node = selector_for(base, condition, others, nodes)
                return Fallback(pod.model_copy(update={"nodes": node.nodes}), node)
    return None


def unmatched(detail: str) -> FleetprofError:
    return FleetprofError(ErrorCode.ALERT_UNMATCHED, printable(detail))


def _nodes_named(instance: str, nodes: Sequence[KnownNode]) -> list[KnownNode]:
    """By id, or else by address, or else by a host name of which one side lacks the domain."""
    host = _host_of(instance)

    def is_same_host(node: KnownNode) -> bool:
        shorter, longer = sorted((host, node.node_id.lower()), key=len)
        return not _is_address(longer) and shorter in (longer, longer.partition(".")[0])

    return (
        [node for node in nodes if node.node_id in (instance, host)]
        or [node for node in nodes if host in (*node.addresses, (node.registration.host or "").lower())]
        or list(filter(is_same_host, nodes))
    )


def _host_of(instance: str) -> str:
    """From `HOST`, `HOST:PORT`, or the URL that a probe's `instance` is."""
    with suppress(ValueError):
        if not _is_address(instance):
            return urlsplit(instance if "://" in instance else f"//{instance}").hostname or instance
    return instance


def _is_address(text: str) -> bool:
    with suppress(ValueError):
        return bool(ipaddress.ip_address(text))
    return False
