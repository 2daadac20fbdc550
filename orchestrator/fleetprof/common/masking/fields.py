"""Masks every text field of a model. A new field is masked as free text unless this file names it."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, ForwardRef, TypeVar, get_args, get_type_hints

from fleetprof.common.masking.code import mask_code, mask_value
from fleetprof.common.masking.text import mask, mask_file, mask_label, mask_names, mask_symbol

Model = TypeVar("Model")

# fleetprof or its operator made these, and other parts look things up by them.
OWN_FIELDS = frozenset({"node_id", "process_key", "agent_instance", "recorder", "recorders", "rule", "code"})
# It looks like a key, but is meant to be shared. The agent reads nothing but 32 hex digits as one.
_TRACE_ID = "trace_id"
# The agent derives these. Where a process may set one, it is masked when it is read.
DERIVED_LABELS = frozenset(
    {
        "container",
        "k8s_namespace",
        "k8s_pod",
        "k8s_workload",
        "k8s_workload_kind",
        "unit",
        "role",
        "rank",
        "world_size",
        "slurm_job",
    }
)
_MASKS: dict[str, Callable[[str], str]] = {
    "function": mask_symbol,
    "type": mask_symbol,
    "path": mask_symbol,
    "file": mask_file,
    "source_lines": mask_code,
}
# The limits of `fleetprof.model.base.Labels`.
_MAX_KEY, _MAX_VALUE = 128, 256


def mask_field(field: str, text: str) -> str:
    return text if field in OWN_FIELDS or field == _TRACE_ID else _MASKS.get(field, mask)(text)


def mask_labels(labels: Mapping[str, str], node_labels: Mapping[str, str]) -> dict[str, str]:
    """The node's labels stay, because its operator chose them and tokens are limited by them."""
    return dict(
        (key, value) if key in node_labels or key in DERIVED_LABELS else mask_pair(key, value)
        for key, value in labels.items()
    )


def mask_pair(key: str, value: str) -> tuple[str, str]:
    return mask_symbol(key)[:_MAX_KEY], mask_label(key, value)[:_MAX_VALUE]


def mask_selector(selector: Mapping[str, Any]) -> dict[str, Any]:
    match = selector.get("match")
    labels = mask_labels(selector.get("labels", {}), {})
    return {**selector, "match": match and mask(match, keep_ids=True), "labels": labels}


def mask_model(model: Model, node_labels: Mapping[str, str] | None = None) -> Model:
    """Returns a masked copy, which shares the parts that have no text."""
    masked: Model = _masked("", model, node_labels or {})
    return masked


def _masked(field: str, value: Any, node_labels: Mapping[str, str]) -> Any:
    if isinstance(value, str):
        return mask_field(field, value)
    model: Any = type(value)
    if _is_model(model):
        copied = copy(value)
        for name, max_length in _text_fields(model).items():
            if part := getattr(value, name):
                masked = _masked(name, part, node_labels)
                # Past the checks of a frozen model.
                vars(copied)[name] = masked[:max_length] if isinstance(masked, str) else masked
        return copied
    if isinstance(value, dict):
        if field == "labels":
            return mask_labels(value, node_labels)
        if field == "locals":
            return {mask_symbol(name): mask_value(name, text) for name, text in value.items()}
        keys = list(value)
        if field not in OWN_FIELDS and all(isinstance(key, str) for key in keys):
            keys = mask_names(keys)
        return {
            key: _masked(field, item, node_labels) for key, item in zip(keys, value.values(), strict=True)
        }
    if hasattr(value, "_fields"):
        return value._make(_masked(*each, node_labels) for each in zip(value._fields, value, strict=True))
    if not isinstance(value, list | tuple | set | frozenset):
        return value
    if field == "names":
        return mask_names(list(value))
    items = type(value)(_masked(field, item, node_labels) for item in value)
    if field == "threads":
        for thread, name in zip(items, mask_names([thread.name for thread in value]), strict=True):
            thread.name = name
    return items


def _is_model(hint: type) -> bool:
    """A dataclass, or one of pydantic's models. The probe runs this without pydantic."""
    return is_dataclass(hint) or hasattr(hint, "model_fields")


@cache
def _text_fields(model: Any) -> dict[str, int | None]:
    """The fields that may hold text, each with its maximum length, since masking can lengthen text."""
    # Leaving out the other fields avoids a walk over every sample.
    if is_dataclass(model):
        return {field.name: None for field in fields(model) if _may_hold_text(field.type)}
    return {
        name: next(filter(None, (getattr(rule, "max_length", None) for rule in field.metadata)), None)
        for name, field in model.model_fields.items()
        if _may_hold_text(field.annotation)
    }


def _may_hold_text(hint: Any) -> bool:
    if arguments := get_args(hint):
        return any(map(_may_hold_text, arguments))
    if hasattr(hint, "_fields"):
        return any(map(_may_hold_text, get_type_hints(hint).values()))
    is_open = hint is Any or isinstance(hint, ForwardRef)
    return is_open or (
        isinstance(hint, type) and (issubclass(hint, str | dict | list | tuple) or _is_model(hint))
    )
