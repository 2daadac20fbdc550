"""The keyword arguments of the clients' methods, and the requests that they become."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeAlias, TypedDict

from fleetprof.client.errors import invalid_request
from fleetprof.client.plain import Json, pairs
from fleetprof.model.options import OptionArguments

# `(node_id, pid)`, a mapping with the API's fields, or an object that has them, such as a `Process`.
TargetLike: TypeAlias = tuple[str, int] | Mapping[str, Any] | Any
_SELECTOR_FIELDS = ("match", "labels", "nodes")
_TARGET_FIELDS = ("node_id", "ip", "pid", "process_key")


class Options(OptionArguments, total=False):
    tags: Mapping[str, str]
    trigger: Mapping[str, Any] | None
    retention: Mapping[str, Any] | None
    # By default each call makes a new key, so its retries never start a second capture.
    idempotency_key: str | None


class ProfileOptions(Options, total=False):
    pid: int | None
    node_id: str | None
    ip: str | None
    process_key: str | None


class BatchOptions(Options, total=False):
    match: str | None
    labels: Mapping[str, str] | None
    nodes: str | Sequence[str] | None
    targets: Iterable[TargetLike] | None
    sample: int | None


class Filters(TypedDict, total=False):
    status: str
    kind: str
    node_id: str
    batch_id: str
    tags: Mapping[str, str]
    labels: Mapping[str, str]
    pinned: bool
    in_batch: bool
    since: datetime
    until: datetime


class View(TypedDict, total=False):
    """The filters that narrow a result, and what is shown of it."""

    focus: str
    # A route or a job, like `GET /orders/{id}`.
    request: str
    thread: str | Sequence[str]
    # A pid, or `NODE:PID`.
    process: int | str
    # `START-END`, like `4s-6s`, counted from the result's start.
    between: str
    labels: Mapping[str, str]
    fold_idle: bool
    lines: str
    app: str | Sequence[str]


def request_body(kind: str, options: Mapping[str, Any]) -> Json:
    """Unknown options are passed on, and the API refuses them by name."""
    body = {"kind": kind, **options}
    # A naive time is local, as it is everywhere else in Python.
    body |= {
        name: value.astimezone().isoformat() for name, value in body.items() if isinstance(value, datetime)
    }
    return {name: dict(value) if isinstance(value, Mapping) else value for name, value in body.items()}


def batch_body(kind: str, options: Mapping[str, Any]) -> Json:
    if options.get("dry_run"):
        raise invalid_request("A dry run makes no batch.", "Call `dry_run` with the same arguments.")
    body = request_body(kind, options)
    selector = {name: value for name in _SELECTOR_FIELDS if (value := body.pop(name, None)) is not None}
    if "nodes" in selector:
        selector["nodes"] = as_list(selector["nodes"])
        if not selector["nodes"]:
            detail = "`nodes` is empty, which would mean every node."
            raise invalid_request(detail, "Name some nodes, or leave it out.")
    if body.get("targets") is not None:
        body["targets"] = [_target(target) for target in body["targets"]]
    if selector or body.get("targets") is None:
        body.setdefault("selector", selector)
    return body


def as_list(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or [])


def refuse_unknown(given: Mapping[str, Any], known: Iterable[str]) -> None:
    """For arguments that we rename before sending, so that the API can't check their names."""
    if unknown := given.keys() - set(known):
        remedy = f"The arguments are: {', '.join(known)}."
        raise invalid_request(f"There is no argument `{min(unknown)}` here.", remedy)


def history_params(filters: Filters) -> Json:
    refuse_unknown(filters, Filters.__annotations__)
    params: Json = {**filters}
    params.update(tag=pairs(params.pop("tags", None)), label=pairs(params.pop("labels", None)))
    # A naive time is local, as it is everywhere else in Python.
    params |= {name: params[name].astimezone().isoformat() for name in ("since", "until") if params.get(name)}
    return params


def _target(target: TargetLike) -> Json:
    if isinstance(target, Mapping):
        return dict(target)
    if hasattr(target, "pid"):
        return {name: value for name in _TARGET_FIELDS if (value := getattr(target, name, None)) is not None}
    if isinstance(target, tuple | list) and len(target) == 2:
        return {"node_id": target[0], "pid": target[1]}
    raise invalid_request(
        f"{target!r:.60} is not a target.",
        'Give (node_id, pid), or {"node_id": …, "pid": …}.',
    )
