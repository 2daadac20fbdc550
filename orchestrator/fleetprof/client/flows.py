"""The flows that submit, find and list captures. They take and return the API's JSON."""

import uuid
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from fleetprof.client.api import Api, Flow
from fleetprof.client.errors import invalid_request
from fleetprof.client.plain import Json, checked_id
from fleetprof.common.errors import RequestRefused, ServiceUnavailable
from fleetprof.common.process_key import own_key
from fleetprof.model.codes import ErrorCode

Model = TypeVar("Model", bound=BaseModel)

# Merging a large batch, or comparing two, takes a while.
RENDER_SECONDS = 270.0
_PAGE_SIZE = 1000
# The API builds these lists anew for each page (for processes it asks every agent), so use its largest size.
_LARGE_PAGE_PATHS = ("/processes", "/nodes", "/workers")
_LARGE_PAGE_SIZE = 10_000


def parse(model: type[Model], data: object) -> Model:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        detail = f"The service's reply is not a {model.__name__}: {error.errors()[0]['msg']}."
        raise ServiceUnavailable(ErrorCode.SERVICE_UNREACHABLE, detail, "Check the URL.") from error


def submit(api: Api, collection: str, body: Json) -> Flow[Json]:
    """An `idempotency_key` in the body is sent as a header instead."""
    present = {name: value for name, value in body.items() if value is not None}
    key = present.pop("idempotency_key", None) or uuid.uuid4().hex
    if not (key.isascii() and key.isprintable()):
        raise invalid_request("An idempotency key must be printable ASCII.", "Use a hash of it.")
    headers = {"Idempotency-Key": key.strip()}
    if body.get("selector"):
        # Keeps the selector from matching the process that sends it.
        with suppress(OSError):
            headers["X-Process-Key"] = str(own_key())
    return api.json("POST", f"/{collection}", body=present, headers=headers)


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


def list_all(api: Api, path: str, params: Mapping[str, Any], limit: int | None = None) -> Flow[Json]:
    """Joins the pages of a list into one, up to `limit` items."""
    whole: Json = {"items": [], "next_cursor": params.get("cursor"), "warnings": []}
    page_size = _LARGE_PAGE_SIZE if path in _LARGE_PAGE_PATHS else _PAGE_SIZE
    while True:
        size = page_size if limit is None else min(limit - len(whole["items"]), page_size)
        part = yield from api.json("GET", path, {**params, "limit": size, "cursor": whole["next_cursor"]})
        whole["items"] += part["items"]
        whole["warnings"] += [warning for warning in part["warnings"] if warning not in whole["warnings"]]
        whole["next_cursor"] = part["next_cursor"]
        if not part["next_cursor"] or len(whole["items"]) == limit:
            return whole
