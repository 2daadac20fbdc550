"""The routes that profiles and batches have in common."""

import json
import re
from collections.abc import Sequence
from contextlib import aclosing
from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from fastapi import APIRouter, Query
from pydantic import AfterValidator, BeforeValidator, Field, model_validator
from starlette.responses import Response

from fleetprof.api.captures.progress import progress_of
from fleetprof.api.routes.context import Profiler, Reader, RequestContext
from fleetprof.api.routes.downloads import ANY_FORMAT, download
from fleetprof.api.routes.lists import (
    ListQuery,
    Packages,
    Pairs,
    Text,
    as_mapping,
    json_response,
    page_response,
)
from fleetprof.common.amounts import parse_stretch
from fleetprof.model.base import Request, Status
from fleetprof.model.formats import FORMATS
from fleetprof.model.kinds import Kind
from fleetprof.model.records import BatchRecord, Page, ProfileRecord, Record
from fleetprof.rendering.view import ResultView
from fleetprof.store.stored_record import StoredRecord

_MAX_WAIT_SECONDS = 300
_PREFERRED_WAIT = re.compile(r"(?i)\bwait=([0-9]{1,9})\b")
# Proxies commonly allow 4 KiB for all headers together.
_MAX_HEADER_BYTES = 2500
# A page ends after skipping this many records, so that a limited token can't cause a scan of all history.
_MAX_HIDDEN = 5000
_CURSORS = {
    "newest": re.compile(r"[0-9]{16}:[0-9a-f-]{36}"),
    "target": re.compile(r"(?s).*![0-9]+![0-9a-f-]{36}"),
}


def _restore_plus(text: object) -> object:
    """An offset's `+` that wasn't escaped in the URL arrives as a space."""
    return re.sub(r"(?<=:\d\d)(\.\d+)? (\d\d:?\d\d)$", r"\1+\2", text) if isinstance(text, str) else text


Time = Annotated[
    datetime,
    BeforeValidator(_restore_plus),
    AfterValidator(lambda time: time if time.tzinfo else time.replace(tzinfo=UTC)),
]


class HistoryQuery(ListQuery):
    status: Status | None = None
    kind: Kind | None = None
    node_id: Text | None = None
    batch_id: Text | None = None
    tag: Pairs = Field([], description="KEY=VALUE")
    label: Pairs = Field([], description="KEY=VALUE")
    pinned: bool | None = None
    in_batch: bool | None = None
    complete: bool | None = Field(None, description="Whether it has its whole result.")
    since: Time | None = None
    until: Time | None = None
    limit: int = Field(50, ge=1, le=1000)
    order: Literal["newest", "target"] = Field(
        "newest", description="`target`, by node and pid, needs `batch_id`."
    )

    @model_validator(mode="after")
    def _fits_its_order(self) -> Self:
        if self.order == "target" and not self.batch_id:
            raise ValueError("`order` can be target only with `batch_id`")
        if self.cursor is not None and not _CURSORS[self.order].fullmatch(self.cursor):
            raise ValueError("`cursor` should be the `next_cursor` of a list in this order")
        return self

    def cursor_after(self, record: StoredRecord) -> str:
        return record.place if self.order == "target" else record.position

    def matches(self, record: StoredRecord) -> bool:
        """Checks what `terms` can't."""
        is_wanted = self.complete is None or self.complete == record.is_complete
        return is_wanted and self.pinned in (None, record.pinned)

    @property
    def terms(self) -> list[str]:
        exact = {"status": self.status, "kind": self.kind, "node": self.node_id, "batch": self.batch_id}
        return [
            *(f"{name}={value}" for name, value in exact.items() if value),
            *(["pinned"] if self.pinned else []),
            *([] if self.in_batch is None else ["member" if self.in_batch else "alone"]),
            *(f"tag={pair}" for pair in self.tag),
            *(f"label={pair}" for pair in self.label),
        ]


class WaitQuery(Request):
    wait: float = Field(
        0, ge=0, description=f"Seconds to wait for a final status, up to {_MAX_WAIT_SECONDS}."
    )


def _is_stretch(text: str) -> str:
    parse_stretch(text)
    return text


class ResultQuery(Request):
    format: Text = Field("summary", description=", ".join(FORMATS))
    focus: Text | None = Field(None, description="Only stacks through this function.")
    request: Text | None = Field(None, description="Only this route or job, like `GET /orders/{id}`.")
    thread: list[Text] = Field([], max_length=100, description="Only the threads with these names or ids.")
    process: Text | None = Field(None, description="PID or NODE:PID: only that process.")
    between: Annotated[Text, AfterValidator(_is_stretch)] | None = Field(
        None, description="START-END, like 4s-6s: only that stretch, counted from the result's start."
    )
    label: Pairs = Field([], description="KEY=VALUE: only the processes that have it.")
    fold_idle: bool = Field(False, description="Leave out threads that only waited for work.")
    lines: Text | None = Field(None, description="Show this function's value by line.")
    app: Packages = Field([], description="The installed packages that are your own code.")


async def _history(
    ctx: RequestContext, type: str, query: HistoryQuery
) -> tuple[list[StoredRecord], str | None]:
    found: list[StoredRecord] = []
    hidden = 0
    if query.batch_id:
        query.batch_id = await ctx.whole_id(query.batch_id)
    records = ctx.services.records.scan(
        type,
        query.terms,
        cursor=query.cursor,
        since=query.since,
        until=query.until,
        chunk=min(query.limit + 1, 200),
        by_target=query.order == "target",
    )
    async with aclosing(records):
        async for record in records:
            if not ctx.caller.may_read(record) or not query.matches(record):
                hidden += 1
                if hidden > _MAX_HIDDEN:
                    return found, query.cursor_after(record)
            elif len(found) == query.limit:
                return found, query.cursor_after(found[-1])
            else:
                found.append(record)
    return found, None


async def _show(ctx: RequestContext, records: Sequence[StoredRecord]) -> list[Record]:
    """A member expires with its batch, and stands alone if it has outlived the batch."""
    batches = {id: await ctx.services.records.get(id) for id in {r.batch for r in records} if id}

    def show(record: StoredRecord) -> Record:
        if record.type == "batch":
            return record.as_batch(ctx.site)
        shown = record.as_profile(ctx.site)
        if batch := batches.get(record.batch or ""):
            shown.batch_pinned = batch.pinned
            if batch.pinned:
                shown.expires_at = None
            elif record.expires and record.finished and batch.expires and batch.finished:
                # Unpinning the batch has restarted its retention, and with it the member's.
                shown.expires_at = record.finished + (batch.expires - batch.finished)
        else:
            shown.batch_id = None
        return shown

    return [show(record) for record in records]


def _routes(path: str, type: str, model: Any) -> APIRouter:
    router = APIRouter(prefix=f"/{path}", tags=[path])

    async def reply(ctx: RequestContext, record: StoredRecord | None, id: str) -> Response:
        (shown,) = await _show(ctx, [ctx.checked(record, id, type)])
        return json_response(shown)

    @router.get("", response_model=Page[model], name=f"list_{path}")
    async def history(ctx: Reader, query: Annotated[HistoryQuery, Query()]) -> Response:
        """Newest first, unless `order` says otherwise."""
        found, cursor = await _history(ctx, type, query)
        return page_response(model, await _show(ctx, found), query, cursor)

    @router.get("/{id}", response_model=model, name=f"get_{type}")
    async def get(ctx: Reader, id: str, query: Annotated[WaitQuery, Query()]) -> Response:
        """Returns the record as soon as its status is final, or when the wait is over."""
        record = await ctx.record(id, type, wait=min(query.wait, _MAX_WAIT_SECONDS))
        (shown,) = await _show(ctx, [record])
        if isinstance(shown, ProfileRecord):
            shown.progress = await progress_of(record, ctx.services.nodes, ctx.services.agents)
        return json_response(shown)

    @router.get("/{id}/result", response_class=Response, responses=ANY_FORMAT, name=f"get_{type}_result")
    async def result(ctx: Reader, id: str, query: Annotated[ResultQuery, Query()]) -> Response:
        """The result in one format. For a batch, the members' results are merged.

        With `Prefer: wait=SECONDS` it first waits for a final status, and gives the record in `X-Record`.
        """
        wait = _PREFERRED_WAIT.search(ctx.request.headers.get("prefer", ""))
        record = await ctx.record(id, type, wait=min(int(wait[1]), _MAX_WAIT_SECONDS) if wait else 0)
        view = ResultView(**query.model_dump(exclude={"format", "label"}), labels=as_mapping(query.label))
        response = download(await ctx.services.renderer.render(record, query.format, view))
        if wait:
            (shown,) = await _show(ctx, [record])
            # Escaped to printable ASCII, since it holds text from the target.
            header = json.dumps(shown.model_dump(mode="json"), separators=(",", ":"))
            if len(header) <= _MAX_HEADER_BYTES:
                response.headers["X-Record"] = header
        return response

    @router.post("/{id}/cancel", response_model=model, name=f"cancel_{type}")
    async def cancel(ctx: Profiler, id: str) -> Response:
        """Queued: cancelled at once. Running: stops, and keeps what it has. Final: no change."""
        record = await ctx.record(id, type)
        return await reply(ctx, await ctx.services.records.cancel(record.id, ctx.caller.name), id)

    @router.delete("/{id}", status_code=204, name=f"delete_{type}")
    async def delete(ctx: Profiler, id: str) -> None:
        """Cancels it if it is not final, and deletes it."""
        await ctx.services.records.delete((await ctx.record(id, type)).id, ctx.caller.name)

    @router.put("/{id}/pin", response_model=model, name=f"pin_{type}")
    async def pin(ctx: Profiler, id: str) -> Response:
        """Keeps it from expiring and from being evicted."""
        return await reply(ctx, await ctx.services.records.pin((await ctx.record(id, type)).id, True), id)

    @router.delete("/{id}/pin", response_model=model, name=f"unpin_{type}")
    async def unpin(ctx: Profiler, id: str) -> Response:
        """Its retention period starts again from now."""
        return await reply(ctx, await ctx.services.records.pin((await ctx.record(id, type)).id, False), id)

    return router


profiles = _routes("profiles", "profile", ProfileRecord)
batches = _routes("batches", "batch", BatchRecord)
