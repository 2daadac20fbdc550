"""From stored results to what a caller asked to see. The work is done off the event loop."""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from fleetprof.errors import FleetprofError
from fleetprof.formats.diff import DIFF_FORMATS, DiffReport
from fleetprof.formats.registry import FORMATS
from fleetprof.formats.report import Report
from fleetprof.model.globs import has_labels
from fleetprof.model.summary import MissingMember
from fleetprof.profile.diff import diff
from fleetprof.profile.merge import Merger
from fleetprof.profile.model import Profile
from fleetprof.profile.narrow import narrow
from fleetprof.profile.result import MAX_UNPACKED_BYTES, Result
from fleetprof.store.batches import Batches
from fleetprof.store.records import Records
from fleetprof.store.stored import Stored
from fleetprof.text import shorten

Value = TypeVar("Value")

# Rendering holds the GIL, so more threads would only slow the event loop. Two let a small job pass.
_THREADS = 2
# The formats that were made on the node: media type and extension.
_ATTACHMENTS = {
    "memray": ("application/octet-stream", ".bin"),
    "memray-flamegraph": ("text/html; charset=utf-8", ".flamegraph.html"),
    "memray-table": ("text/html; charset=utf-8", ".table.html"),
}


class Rendered(NamedTuple):
    body: bytes
    media_type: str
    file_name: str


@dataclass(frozen=True)
class View:
    """How a result is narrowed."""

    focus: str | None = None
    thread: str | None = None
    labels: dict[str, str] = field(default_factory=dict)
    fold_idle: bool = False


class Results:
    def __init__(self, records: Records, batches: Batches) -> None:
        self._records, self._batches = records, batches
        self._threads = ThreadPoolExecutor(_THREADS, thread_name_prefix="render")

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _off_loop(self, work: Callable[..., Value], *arguments: object) -> Value:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work, *arguments)

    @staticmethod
    def require_result(record: Stored) -> None:
        if not record.has_result:
            raise _why_no_result(record)

    async def render(self, record: Stored, format: str, view: View) -> Rendered:
        _check_format(format, [*FORMATS, *_ATTACHMENTS])
        if format in _ATTACHMENTS:
            return await self._attachment(record, format, view)
        profile, missing = await self._load(record, view.labels)
        chosen = FORMATS[format]

        def work() -> bytes:
            narrowed = narrow(profile, **vars(view))
            report = Report(narrowed, record.id, merged=record.type == "batch", missing=missing)
            _add_context(report, record)
            return chosen.render(report)

        return Rendered(await self._off_loop(work), chosen.media_type, _file_name(record, chosen.extension))

    async def compare(self, base: Stored, new: Stored, max_regression: float, format: str) -> Rendered:
        _check_format(format, DIFF_FORMATS)
        (before, before_missing), (after, after_missing) = (
            await self._load(base, {}),
            await self._load(new, {}),
        )
        chosen = DIFF_FORMATS[format]

        def work() -> bytes:
            changes = diff(
                before,
                after,
                max_regression=max_regression,
                base_missing=before_missing,
                new_missing=after_missing,
                base_id=base.id,
                new_id=new.id,
            )
            return chosen.render(DiffReport(changes, before, after))

        name = f"diff-{base.id[:8]}-{new.id[:8]}{chosen.extension}"
        return Rendered(await self._off_loop(work), chosen.media_type, name)

    async def _attachment(self, record: Stored, format: str, view: View) -> Rendered:
        if record.spec.options["kind"] != "memory" or record.type != "profile" or view != View():
            raise FleetprofError(
                "invalid_request",
                f"Format {format} is memray's own, so only the whole memory profile of one process has it.",
                "Ask for another format, such as html, or ask one member of the batch.",
            )
        body = await self._off_loop(_open(record, await self._packed(record)).attachment, format)
        if body is None:
            detail = f"This result was stored without format {format}."
            raise FleetprofError("no_result", detail, "Its warnings say why. The other formats are there.")
        media_type, extension = _ATTACHMENTS[format]
        return Rendered(body, media_type, _file_name(record, extension))

    async def _packed(self, record: Stored) -> bytes:
        self.require_result(record)
        packed = await self._records.result(record.id)
        if packed is None:
            raise _evicted()
        return packed

    async def _load(self, record: Stored, labels: dict[str, str]) -> tuple[Profile, list[MissingMember]]:
        if record.type == "profile":
            return await self._off_loop(_open(record, await self._packed(record)).profile), []
        self.require_result(record)
        merger = Merger(record.spec.options["kind"])
        missing = [
            MissingMember(node_id=node_id, code="agent_unreachable", detail=detail)
            for node_id, detail in record.resolution.missing_nodes.items()
        ]
        merged = 0
        async for members in self._batches.results(record):
            absent = await self._off_loop(_merge_into, merger, members)
            merged += len(members) - len(absent)
            missing += [_missing(member, why) for member, why in absent if _may_have(member, labels)]
        if not merged:
            raise _evicted()
        profile = await self._off_loop(merger.result)
        profile.warnings += [note for note in record.resolution.warnings if note.code != "agent_unreachable"]
        return profile, missing


def _add_context(report: Report, record: Stored) -> None:
    """What the record knows and the profile doesn't."""
    summary = report.summary
    summary.status = record.status
    if record.type == "batch":
        summary.batch_id = record.id
    else:
        summary.profiling_id, summary.batch_id = record.id, record.fields.get("batch")


def _open(record: Stored, packed: bytes) -> Result:
    # The limit as it was then, so that lowering it doesn't shut what is stored.
    return Result(packed, max_unpacked_bytes=record.spec.max_unpacked_bytes or MAX_UNPACKED_BYTES)


def _merge_into(
    merger: Merger, members: list[tuple[Stored, bytes | None]]
) -> list[tuple[Stored, FleetprofError]]:
    """Gives the members that had nothing to add, and why."""
    absent = []
    for member, packed in members:
        try:
            if packed is None:
                raise _why_missing(member)
            merger.add(_open(member, packed).profile())
        except FleetprofError as error:
            absent.append((member, error))
    return absent


def _why_missing(member: Stored) -> FleetprofError:
    if not member.fields:
        return FleetprofError("not_found", "It has been deleted.")
    if error := member.outcome.error:
        return FleetprofError(error.code, error.detail)
    return _why_no_result(member)


def _missing(member: Stored, why: FleetprofError) -> MissingMember:
    node_id, pid = (member.fields["node"], member.spec.pid) if member.fields else ("", None)
    return MissingMember(node_id=node_id, pid=pid, profiling_id=member.id, code=why.code, detail=why.detail)


def _may_have(member: Stored, labels: dict[str, str]) -> bool:
    """A member that failed early has only its node's labels, and counts unless those rule it out."""
    if not (labels and member.fields):
        return True
    if process := member.outcome.process:
        return has_labels(process.labels, labels)
    known = member.spec.node_labels
    return has_labels(known, {key: glob for key, glob in labels.items() if key in known})


def _why_no_result(record: Stored) -> FleetprofError:
    if not record.is_final:
        remedy = "Wait for it: GET its record with `?wait=30`, or run `fleetprof show ID`."
        return FleetprofError("not_ready", f"This {record.type} is still {record.status}.", remedy)
    if "evicted" in record.fields:
        return _evicted()
    if error := (record.as_batch().error if record.type == "batch" else record.outcome.error):
        return FleetprofError("no_result", f"It failed with {error.code}: {error.detail}", error.remedy)
    how = "was cancelled before it had a result" if record.status == "cancelled" else "has no members left"
    return FleetprofError("no_result", f"It {how}.", "Submit it again.")


def _evicted() -> FleetprofError:
    return FleetprofError(
        "result_evicted",
        "The result was evicted to keep the store within its budget.",
        "Pin the results that you want to keep, or have the operator raise --store-budget-bytes.",
    )


def _check_format(format: str, known: Iterable[str]) -> None:
    if format not in known:
        detail = f"`format`: there is no format {shorten(format, 60)!r} here."
        raise FleetprofError("invalid_request", detail, f"Use one of: {', '.join(known)}.")


def _file_name(record: Stored, extension: str) -> str:
    return f"{record.spec.options['kind']}-{record.id}{extension}"
