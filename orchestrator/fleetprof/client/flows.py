"""What the clients and the CLI do with the API, in terms of its JSON."""

import math
import os
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, TypeAlias, TypeVar

from pydantic import BaseModel, ValidationError

from fleetprof.client.api import Api, Flow
from fleetprof.common.errors import ProfilingFailed, RequestRefused, ServiceUnavailable, WaitTimeout
from fleetprof.common.process_key import own_key
from fleetprof.common.text import shorten
from fleetprof.model.base import FINAL_STATUSES
from fleetprof.model.codes import ErrorCode

Json: TypeAlias = dict[str, Any]
Model = TypeVar("Model", bound=BaseModel)

_POLL_SECONDS = 30.0
# Merging a large batch, or comparing two, takes a while.
RENDER_SECONDS = 270.0
_PAGE = 1000


def parse(model: type[Model], data: object) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        detail = f"The service's reply is not a {model.__name__}: {error.errors()[0]['msg']}."
        raise ServiceUnavailable(ErrorCode.SERVICE_UNREACHABLE, detail, "Check the URL.") from error


def id_of(record: Json) -> str:
    return str(record.get("profiling_id") or record["batch_id"])


def path_of(record: Json) -> str:
    return f"/{'profiles' if 'profiling_id' in record else 'batches'}/{id_of(record)}"


def checked_id(id: str | uuid.UUID) -> str:
    try:
        return str(uuid.UUID(str(id).strip()))
    except ValueError:
        detail = f"{shorten(str(id), 60)!r} is not an id. An id is a whole uuid."
        raise RequestRefused(ErrorCode.NOT_FOUND, detail, "`fleetprof list` shows the history.") from None


def pairs(mapping: Mapping[str, str] | None) -> list[str]:
    return [f"{key}={value}" for key, value in (mapping or {}).items()]


def timestamp(time: datetime | None) -> str | None:
    """A naive time is local, as it is everywhere else in Python."""
    return time.astimezone().isoformat() if time else None


def submit(api: Api, collection: str, body: Json, idempotency_key: str | None = None) -> Flow[Json]:
    key = idempotency_key or uuid.uuid4().hex
    if not (key.isascii() and key.isprintable()):
        raise RequestRefused(
            ErrorCode.INVALID_REQUEST, "An idempotency key must be printable ASCII.", "Hash it."
        )
    headers = {"Idempotency-Key": key.strip()}
    if body.get("selector"):
        with suppress(OSError):
            headers["X-Process-Key"] = str(own_key())
    present = {name: value for name, value in body.items() if value is not None}
    record: Json = yield from api.json("POST", f"/{collection}", body=present, headers=headers)
    return record


def find(api: Api, id: str | uuid.UUID) -> Flow[Json]:
    """The record of a profile or of a batch."""
    id = checked_id(id)
    for collection in ("profiles", "batches"):
        try:
            record: Json = yield from api.json("GET", f"/{collection}/{id}")
            return record
        except RequestRefused as error:
            if error.code != ErrorCode.NOT_FOUND:
                raise
    remedy = "It may have expired or been deleted. `fleetprof list` shows the history."
    raise RequestRefused(ErrorCode.NOT_FOUND, f"No profile or batch has the id {id}.", remedy)


def poll(api: Api, record: Json, seconds: float, deadline: float = math.inf) -> Flow[Json]:
    fresh: Json = yield from api.json(
        "GET", path_of(record), {"wait": round(seconds, 3)}, extra_seconds=seconds, deadline=deadline
    )
    return fresh


def until_final(api: Api, record: Json, timeout: float | None = None) -> Flow[Json]:
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    while record["status"] not in FINAL_STATUSES:
        left = max(deadline - time.monotonic(), 0)
        record = yield from poll(api, record, min(left, _POLL_SECONDS), deadline)
        if record["status"] not in FINAL_STATUSES and time.monotonic() >= deadline:
            raise timed_out(record, timeout)
    return record


def timed_out(record: Json, timeout: float | None) -> WaitTimeout:
    detail = f"{id_of(record)} is still {record['status']} after {timeout:g} s."
    return WaitTimeout(ErrorCode.WAIT_TIMEOUT, detail)


def raise_for_failure(record: Json) -> None:
    """For a final record. One that was cancelled part-way has a result, and is no failure."""
    if error := record.get("error"):
        raise ProfilingFailed(error["code"], error["detail"], error.get("remedy", ""))
    if record["status"] == "cancelled" and not (record["has_result"] or record.get("evicted")):
        raise ProfilingFailed(ErrorCode.NO_RESULT, "It was cancelled before it had a result.")


def result(api: Api, record: Json, format: str, view: Mapping[str, Any] | None = None) -> Flow[bytes]:
    params = {"format": format, **(view or {})}
    reply = yield from api.call("GET", f"{path_of(record)}/result", params, extra_seconds=RENDER_SECONDS)
    return reply.content


def listing(
    api: Api, path: str, params: Mapping[str, Any], limit: int | None = None, page: int = _PAGE
) -> Flow[Json]:
    """Follows the pages, to `limit` items or to the end."""
    whole: Json = {"items": [], "next_cursor": params.get("cursor"), "warnings": []}
    while True:
        size = page if limit is None else min(limit - len(whole["items"]), page)
        part = yield from api.json("GET", path, {**params, "limit": size, "cursor": whole["next_cursor"]})
        whole["items"] += part["items"]
        whole["warnings"] += [warning for warning in part["warnings"] if warning not in whole["warnings"]]
        whole["next_cursor"] = part["next_cursor"]
        if not part["next_cursor"] or len(whole["items"]) == limit:
            return whole


def newly_final(
    api: Api, batch: Json, seen: set[str], deadline: float = math.inf
) -> Flow[tuple[Json, list[Json]]]:
    """One round of following a batch: its record, and the members that have ended and aren't in `seen`."""
    # A round reads every member that has ended, so a larger batch gets fewer rounds.
    pause = min(0.2 + batch["total"] / 2000, max(deadline - time.monotonic(), 0))
    batch = yield from poll(api, batch, pause, deadline)
    members: list[Json] = []
    if sum(batch["counts"][status] for status in FINAL_STATUSES) > len(seen):
        for status in sorted(FINAL_STATUSES):
            if batch["counts"][status]:
                page = yield from listing(api, "/profiles", {"batch_id": batch["batch_id"], "status": status})
                members += [member for member in page["items"] if member["profiling_id"] not in seen]
    seen.update(member["profiling_id"] for member in members)
    return batch, sorted(members, key=lambda member: member["finished_at"])


def file_path(path: str | os.PathLike[str]) -> str:
    return os.path.expanduser(os.fspath(path))
