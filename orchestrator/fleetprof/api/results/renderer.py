"""Renders stored results and diffs in the requested format, on threads outside the event loop."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from fleetprof.api.results.batch_merges import BatchMerges
from fleetprof.api.results.stored_result import evicted, open_result, require_result
from fleetprof.common.errors import FleetprofError
from fleetprof.common.text import shorten
from fleetprof.formats.catalog import DIFF_RENDERERS, RENDERERS
from fleetprof.formats.diff.report import DiffReport
from fleetprof.formats.report import Report
from fleetprof.model.codes import ErrorCode, WarningCode
from fleetprof.model.formats import FORMATS
from fleetprof.model.summary import MissingMember
from fleetprof.profile.diff.compare import diff
from fleetprof.profile.frames.entry_points import with_application
from fleetprof.profile.model import Profile
from fleetprof.profile.narrow import narrow
from fleetprof.profile.result import Result
from fleetprof.profile.summary.lines import lines_by_name
from fleetprof.profile.summary.triggers import explain_trigger, without_watcher
from fleetprof.store.batches import Batches
from fleetprof.store.records import Records
from fleetprof.store.stored_record import StoredRecord

Value = TypeVar("Value")

# Rendering holds the GIL, so more threads would slow the event loop. With two, a small render need not wait
# for a large one.
_THREADS = 2


class Rendered(NamedTuple):
    body: bytes
    media_type: str
    file_name: str


@dataclass(frozen=True)
class View:
    """How a result is narrowed, and what is shown of it."""

    focus: str | None = None
    thread: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    fold_idle: bool = False
    lines: str | None = None
    app: tuple[str, ...] = ()


_WHOLE = View()


class Renderer:
    def __init__(self, records: Records, batches: Batches) -> None:
        self._records = records
        self._merges = BatchMerges(batches, self._off_loop)
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="render")

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _off_loop(self, work: Callable[..., Value], *arguments: object) -> Value:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)

    async def render(self, record: StoredRecord, format: str, view: View = _WHOLE) -> Rendered:
        _check_format(format, FORMATS)
        chosen = FORMATS[format]
        name = f"{record.spec.kind}-{record.id}{chosen.extension}"
        if chosen.attachment:
            return Rendered(await self._attachment(record, format, view), chosen.media_type, name)
        profile, missing = await self._load(record, view.labels)

        def work() -> bytes:
            whole = with_application(without_watcher(profile, record.spec.trigger), view.app)
            narrowed = narrow(
                whole, focus=view.focus, thread=view.thread, labels=view.labels, fold_idle=view.fold_idle
            )
            report = Report(
                narrowed,
                record.id,
                merged=record.type == "batch",
                missing=missing,
                app=view.app,
                whole_job=_covers_whole_job(record, view),
            )
            _add_context(report, record)
            if view.lines is not None:
                report.summary.lines = lines_by_name(narrowed, view.lines)
            return RENDERERS[format](report)

        return Rendered(await self._off_loop(work), chosen.media_type, name)

    async def compare(
        self,
        base: StoredRecord,
        new: StoredRecord,
        max_regression: float,
        format: str,
        app: Sequence[str] = (),
    ) -> Rendered:
        _check_format(format, DIFF_RENDERERS)
        stored_base, before_missing = await self._load(base, {})
        stored_new, after_missing = await self._load(new, {})
        chosen = FORMATS[format]

        def work() -> bytes:
            sides = with_application(stored_base, app), with_application(stored_new, app)
            # A package that either side shows to be the application's is that on both.
            packages = tuple(sorted({*sides[0].packages, *sides[1].packages}))
            before, after = (side.model_copy(update={"packages": packages}) for side in sides)
            changes = diff(
                before,
                after,
                max_regression=max_regression,
                base_missing=before_missing,
                new_missing=after_missing,
                base_id=base.id,
                new_id=new.id,
            )
            return DIFF_RENDERERS[format](DiffReport(changes, before, after))

        name = f"diff-{base.id[:8]}-{new.id[:8]}{chosen.extension}"
        return Rendered(await self._off_loop(work), chosen.media_type, name)

    async def _attachment(self, record: StoredRecord, format: str, view: View) -> bytes:
        if record.spec.kind not in FORMATS[format].kinds or record.type != "profile" or view != _WHOLE:
            raise FleetprofError(
                ErrorCode.INVALID_REQUEST,
                f"Format {format} exists only for the whole memory profile of one process.",
                "Ask for another format, such as html.",
            )
        body = await self._off_loop((await self._open(record)).attachment, format)
        if body is None:
            detail = f"This result was stored without format {format}."
            raise FleetprofError(
                ErrorCode.NO_RESULT, detail, "Its warnings say why. The other formats are available."
            )
        return body

    async def _open(self, record: StoredRecord) -> Result:
        require_result(record)
        packed = await self._records.result(record.id)
        if packed is None:
            raise evicted()
        return open_result(record, packed)

    async def _load(
        self, record: StoredRecord, labels: dict[str, str]
    ) -> tuple[Profile, list[MissingMember]]:
        if record.type == "profile":
            return await self._off_loop((await self._open(record)).profile), []
        require_result(record)
        merged = await self._merges.of(record)
        return merged.profile, merged.missing(labels)


def _covers_whole_job(record: StoredRecord, view: View) -> bool:
    """False if ranks were left out on purpose."""
    is_sample = any(warning.code == WarningCode.SAMPLED for warning in record.resolution.warnings)
    is_narrowed = bool(view.labels) or view.focus is not None or view.thread is not None
    return not (is_sample or is_narrowed or "rank" in (record.spec.selector or {}).get("labels", {}))


def _add_context(report: Report, record: StoredRecord) -> None:
    """Adds to the summary what is stored in the record and not in the profile."""
    summary = report.summary
    summary.status = record.status
    if record.spec.trigger:
        explain_trigger(summary, record.spec.trigger, record.id)
    if record.type == "batch":
        summary.batch_id = record.id
    else:
        summary.profiling_id, summary.batch_id = record.id, record.batch


def _check_format(format: str, known: Iterable[str]) -> None:
    if format not in known:
        detail = f"`format`: there is no format {shorten(format, 60)!r} here."
        raise FleetprofError(ErrorCode.INVALID_REQUEST, detail, f"Use one of: {', '.join(known)}.")
