"""`Job` and `Batch`, the handles on what was submitted, and their async versions."""

import json
import math
import os
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, Unpack

from fleetprof.client import flows
from fleetprof.client.api import Flow, Write
from fleetprof.client.options import View, refuse_unknown
from fleetprof.client.plain import Json, id_of, pairs
from fleetprof.client.session import AsyncSession, Session, awaitable, blocking
from fleetprof.common.errors import Notice, Problem, ProfilingFailed, RequestRefused, WaitTimeout
from fleetprof.model.base import FINAL_STATUSES
from fleetprof.model.codes import ErrorCode
from fleetprof.model.formats import format_for_path
from fleetprof.model.kinds import DUMP_KINDS
from fleetprof.model.records import BatchRecord, ProfileRecord, Progress, Record
from fleetprof.model.summary import Summary

AnyHandle = TypeVar("AnyHandle", bound="Handle")

_POLL_SECONDS = 30.0
_DUMP_WAIT_SECONDS = 5


class Handle:
    """The properties show the record that was last fetched. Only the methods call the service."""

    _session: Any

    def __init__(self, session: Session | AsyncSession, record: Json) -> None:
        self._session, self._api, self._json = session, session.api, record

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} {self.status}>"

    @property
    def id(self) -> str:
        return id_of(self._json)

    @property
    def record(self) -> Record:
        return flows.parse(Record, self._json)

    @property
    def status(self) -> str:
        return str(self._json["status"])

    @property
    def has_result(self) -> bool:
        return bool(self._json["has_result"])

    @property
    def error(self) -> Problem | None:
        return self.record.error

    @property
    def warnings(self) -> list[Notice]:
        return self.record.warnings

    @property
    def _path(self) -> str:
        return f"/{'profiles' if 'profiling_id' in self._json else 'batches'}/{self.id}"

    def _update(self: AnyHandle, method: str, suffix: str = "") -> Flow[AnyHandle]:
        self._json = yield from self._api.json(method, self._path + suffix)
        return self

    def _refresh(self: AnyHandle) -> Flow[AnyHandle]:
        return self._update("GET")

    def _cancel(self: AnyHandle) -> Flow[AnyHandle]:
        """Asks the capture to stop. A running one keeps its partial result, which `wait` waits for."""
        return self._update("POST", "/cancel")

    def _pin(self: AnyHandle) -> Flow[AnyHandle]:
        return self._update("PUT", "/pin")

    def _unpin(self: AnyHandle) -> Flow[AnyHandle]:
        return self._update("DELETE", "/pin")

    def _poll(self, seconds: float, deadline: float = math.inf) -> Flow[None]:
        """Refreshes the record as soon as the capture ends, or after `seconds`, or at the deadline."""
        seconds = min(seconds, max(deadline - time.monotonic(), 0))
        self._json = yield from self._api.json(
            "GET", self._path, {"wait": round(seconds, 3)}, extra_seconds=seconds, deadline=deadline
        )

    def _wait(self: AnyHandle, timeout: float | None = None) -> Flow[AnyHandle]:
        """Raises `ProfilingFailed` if it ends without a result, and `WaitTimeout` if it is still going."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while self.status not in FINAL_STATUSES:
            yield from self._poll(_POLL_SECONDS, deadline)
            if self.status not in FINAL_STATUSES and time.monotonic() >= deadline:
                raise self._timed_out(timeout)
        if error := self._json.get("error"):
            raise ProfilingFailed(error["code"], error["detail"], error.get("remedy", ""))
        # A capture that was cancelled with a partial result is not a failure.
        if self.status == "cancelled" and not (self.has_result or self._json.get("evicted")):
            raise ProfilingFailed(ErrorCode.NO_RESULT, "The capture was cancelled before it had a result.")
        return self

    def _timed_out(self, timeout: float | None) -> WaitTimeout:
        return WaitTimeout(ErrorCode.WAIT_TIMEOUT, f"{self.id} is still {self.status} after {timeout:g} s.")

    def _result(self, format: str = "summary", **view: Unpack[View]) -> Flow[bytes]:
        """The result in a format. It waits for the capture to end."""
        refuse_unknown(view, View.__annotations__)
        params: Json = {"format": format, **view, "labels": None, "label": pairs(view.get("labels"))}
        path = f"{self._path}/result"
        get = partial(self._api.call, "GET", path, params, extra_seconds=flows.RENDER_SECONDS)
        reply = None
        if self._json["kind"] in DUMP_KINDS and self.status not in FINAL_STATUSES:
            # A dump is quick, so one request both waits for it and reads it. If it has failed or takes
            # longer, that request is refused. `X-Record` is left out if it would be too long.
            with suppress(RequestRefused):
                reply = yield from get(headers={"Prefer": f"wait={_DUMP_WAIT_SECONDS}"})
                self._json = json.loads(reply.headers.get("X-Record", "null")) or self._json
        yield from self._wait()
        return (reply or (yield from get())).content

    def _summary(self, **view: Unpack[View]) -> Flow[Summary]:
        """The findings and top functions. It waits for the capture to end."""
        return flows.parse(Summary, json.loads((yield from self._result("summary", **view))))

    def _brief(self, **view: Unpack[View]) -> Flow[str]:
        """The answer on one screen, as the `fleetprof` command prints it. It waits for the capture to end."""
        return (yield from self._result("brief", **view)).decode()

    def _save(
        self, path: str | os.PathLike[str], format: str | None = None, **view: Unpack[View]
    ) -> Flow[Path]:
        """Writes the result to a file, by default in the format that its extension stands for."""
        content = yield from self._result(format or format_for_path(path), **view)
        yield Write(path := os.path.expanduser(path), content)
        return Path(path)

    def _delete(self) -> Flow[None]:
        """Deletes the capture and its result. A running capture is cancelled first."""
        yield from self._api.call("DELETE", self._path)


class BlockingHandle(Handle):
    _session: Session

    result = blocking(Handle._result)
    summary = blocking(Handle._summary)
    brief = blocking(Handle._brief)
    save = blocking(Handle._save)
    delete = blocking(Handle._delete)
    wait = blocking(Handle._wait)
    refresh = blocking(Handle._refresh)
    cancel = blocking(Handle._cancel)
    pin = blocking(Handle._pin)
    unpin = blocking(Handle._unpin)


class _Async(Handle):
    _session: AsyncSession

    result = awaitable(Handle._result)
    summary = awaitable(Handle._summary)
    brief = awaitable(Handle._brief)
    save = awaitable(Handle._save)
    delete = awaitable(Handle._delete)
    wait = awaitable(Handle._wait)
    refresh = awaitable(Handle._refresh)
    cancel = awaitable(Handle._cancel)
    pin = awaitable(Handle._pin)
    unpin = awaitable(Handle._unpin)


class _OfProfile(Handle):
    @property
    def record(self) -> ProfileRecord:
        return flows.parse(ProfileRecord, self._json)

    @property
    def profiling_id(self) -> str:
        return self.id

    @property
    def node_id(self) -> str:
        return self.record.node_id

    @property
    def pid(self) -> int | None:
        return self.record.pid

    @property
    def progress(self) -> Progress | None:
        """How far a running heap census has come."""
        return self.record.progress


class _OfBatch(Handle):
    @property
    def record(self) -> BatchRecord:
        return flows.parse(BatchRecord, self._json)

    @property
    def batch_id(self) -> str:
        return self.id

    @property
    def counts(self) -> dict[str, int]:
        return self.record.counts

    @property
    def complete(self) -> bool:
        return self.record.complete

    def _members(self, status: str | None = None) -> Flow[list[Json]]:
        page = yield from flows.list_all(self._api, "/profiles", {"batch_id": self.id, "status": status})
        return sorted(page["items"], key=lambda member: (member["node_id"], member["pid"] or 0))

    def _next_members(self, seen: set[str], timeout: float | None, began: float) -> Flow[list[Json] | None]:
        """The members that have ended since the last call, or None when all have been seen."""
        deadline = math.inf if timeout is None else began + timeout
        # Each poll reads every member that has ended, so a larger batch is polled less often.
        yield from self._poll(0.2 + self._json["total"] / 2000, deadline)
        counts = self._json["counts"]
        ended: list[Json] = []
        if sum(counts[status] for status in FINAL_STATUSES) > len(seen):
            for status in sorted(FINAL_STATUSES):
                if counts[status]:
                    ended += yield from self._members(status)
        members = [member for member in ended if member["profiling_id"] not in seen]
        members.sort(key=lambda member: member["finished_at"])
        seen.update(member["profiling_id"] for member in members)
        if self.status in FINAL_STATUSES:
            if not self._json["total"]:
                # Raises the reason why there are no members.
                yield from self._wait()
            return members or None
        if not members and time.monotonic() >= deadline:
            raise self._timed_out(timeout)
        return members


class Job(_OfProfile, BlockingHandle):
    """One capture."""


class AsyncJob(_OfProfile, _Async):
    """One capture."""


class Batch(_OfBatch, BlockingHandle):
    """Many captures, whose results are merged into one."""

    def jobs(self) -> list[Job]:
        """The members so far: none until the selector has been resolved."""
        return [Job(self._session, member) for member in self._session.run(self._members())]

    def as_completed(self, timeout: float | None = None) -> Iterator[Job]:
        """Yields each member as it ends, failed ones too. Raises `ProfilingFailed` if there are none."""
        seen: set[str] = set()
        began = time.monotonic()
        while (members := self._session.run(self._next_members(seen, timeout, began))) is not None:
            for member in members:
                yield Job(self._session, member)


class AsyncBatch(_OfBatch, _Async):
    """Many captures, whose results are merged into one."""

    async def jobs(self) -> list[AsyncJob]:
        """The members so far: none until the selector has been resolved."""
        return [AsyncJob(self._session, member) for member in await self._session.run(self._members())]

    async def as_completed(self, timeout: float | None = None) -> AsyncIterator[AsyncJob]:
        """Yields each member as it ends, failed ones too. Raises `ProfilingFailed` if there are none."""
        seen: set[str] = set()
        began = time.monotonic()
        while (members := await self._session.run(self._next_members(seen, timeout, began))) is not None:
            for member in members:
                yield AsyncJob(self._session, member)
