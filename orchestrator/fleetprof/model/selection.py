"""Whether a selector matches a process. The API asks this for batches and rules, and agents for recorders."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple, Protocol

from fleetprof.common.globs import has_labels, matches, matches_any
from fleetprof.common.masking.text import as_shown

if TYPE_CHECKING:
    from fleetprof.model.requests import Selector


class Selectable(Protocol):
    @property
    def command(self) -> str: ...
    @property
    def command_line(self) -> str: ...
    @property
    def labels(self) -> Mapping[str, str]: ...


class Term(NamedTuple):
    """One part of a selector: a label and its glob, or no label and the text of `match`."""

    label: str
    text: str


def terms_of(selectors: Iterable[Selector]) -> list[Term]:
    pairs = (pair for each in selectors for pair in (("", each.match), *each.labels.items()))
    return list(dict.fromkeys(Term(label, text) for label, text in pairs if text))


def process_matches(process: Selectable, selector: Selector, met: Collection[Term] = ()) -> bool:
    """Checks the command and the labels, but not the node.

    They are masked. `met` has the terms that the process's agent found in what the mask hid.
    """
    text = selector.match or ""
    is_named = any(each in process.command or each in process.command_line for each in (text, as_shown(text)))
    return (is_named or Term("", text) in met) and all(
        has_labels(process.labels, {key: glob})
        or Term(key, glob) in met
        or process.labels.get(key) == as_shown(glob, keep_ids=True)
        for key, glob in selector.labels.items()
    )


def selects(selector: Selector, process: Selectable, met: Collection[Term] = ()) -> bool:
    """fleetprof's own processes are selected only by name. The CLI's command line contains `match` itself."""
    if not process_matches(process, selector, met):
        return False
    role = process.labels.get("role", "")
    if not role.startswith("fleetprof-") or selector.labels.get("role", "").startswith("fleetprof"):
        return True
    return role != "fleetprof-cli" and (selector.match or "").startswith("fleetprof")


def node_may_match(selector: Selector, node_id: str, node_labels: Mapping[str, str]) -> bool:
    """A process can add labels to its node's, but can't change them."""
    return (not selector.nodes or matches_any(node_id, selector.nodes)) and all(
        matches(node_labels[key], glob) for key, glob in selector.labels.items() if key in node_labels
    )
