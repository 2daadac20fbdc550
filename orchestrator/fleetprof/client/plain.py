"""The API's ids and JSON. The command line uses them without a service too, and then imports no HTTP."""

import uuid
from collections.abc import Mapping
from typing import Any, TypeAlias

from fleetprof.common.errors import RequestRefused
from fleetprof.common.text import shorten
from fleetprof.model.base import ID_PREFIX
from fleetprof.model.codes import ErrorCode

Json: TypeAlias = dict[str, Any]


def id_of(record: Json) -> str:
    return str(record.get("profiling_id") or record["batch_id"])


def checked_id(id: str | uuid.UUID) -> str:
    """A whole id, or a prefix of one."""
    text = str(id).strip()
    try:
        return str(uuid.UUID(text))
    except ValueError:
        if ID_PREFIX.fullmatch(text.lower()):
            return text.lower()
        detail = f"{shorten(str(id), 60)!r} is not an id. Give a UUID, or its first few characters."
        raise RequestRefused(ErrorCode.NOT_FOUND, detail, "`fleetprof list` shows the history.") from None


def pairs(mapping: Mapping[str, str] | None) -> list[str]:
    return [f"{key}={value}" for key, value in (mapping or {}).items()]
