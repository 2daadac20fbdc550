"""Renders one result."""

from collections.abc import Iterable

from fleetprof.common.amounts import parse_stretch
from fleetprof.common.errors import FleetprofError
from fleetprof.common.text import shorten
from fleetprof.formats.catalog import RENDERERS
from fleetprof.formats.report import Report
from fleetprof.model.codes import ErrorCode, WarningCode
from fleetprof.model.formats import FORMATS
from fleetprof.model.next_step import Reach
from fleetprof.model.records import BatchRecord, ProfileRecord
from fleetprof.profile.fleet.members import member_of
from fleetprof.profile.meaning.entry_points import with_application
from fleetprof.profile.narrow import narrow
from fleetprof.profile.result import Result
from fleetprof.profile.summary.lines import lines_by_name
from fleetprof.profile.summary.triggers import explain_trigger, without_watcher
from fleetprof.rendering.sources import ResultSource
from fleetprof.rendering.view import ResultView

AnyRecord = ProfileRecord | BatchRecord
_WHOLE = ResultView()


def render(
    record: AnyRecord,
    format: str,
    view: ResultView,
    sources: Iterable[ResultSource],
    reach: Reach | None = None,
) -> bytes:
    (source,) = sources
    profile, missing, exited = source.load(view.labels)
    whole = with_application(without_watcher(profile, record.trigger), view.app)
    narrowed = narrow(
        whole,
        focus=view.focus,
        request=view.request,
        thread=view.thread,
        labels=view.labels,
        fold_idle=view.fold_idle,
        process=view.process,
        between=parse_stretch(view.between) if view.between else None,
    )
    report = Report(
        narrowed,
        record.id,
        merged=isinstance(record, BatchRecord),
        missing=missing if view.process is None else [],
        view=view.options,
        whole_job=_covers_whole_job(record, view),
    )
    _add_context(report, record)
    report.summary.exited = [member_of(p) for p in narrowed.processes if (p.node_id, p.pid) in exited]
    if reach:
        report.summary.use_reach(reach)
    if view.lines is not None:
        report.summary.lines = lines_by_name(narrowed, view.lines)
    return RENDERERS[format](report)


def check_format(format: str, known: Iterable[str]) -> None:
    if format not in known:
        detail = f"`format`: there is no format {shorten(format, 60)!r} here."
        raise FleetprofError(ErrorCode.INVALID_REQUEST, detail, f"Use one of: {', '.join(known)}.")


def check_attachment(record: AnyRecord, format: str, view: ResultView) -> None:
    if record.kind not in FORMATS[format].kinds or isinstance(record, BatchRecord) or view != _WHOLE:
        raise FleetprofError(
            ErrorCode.INVALID_REQUEST,
            f"Format {format} exists only for the whole memory profile of one process.",
            "Ask for another format, such as html.",
        )


def attachment_of(result: Result, format: str) -> bytes:
    body = result.attachment(format)
    if body is None:
        detail = f"This result was stored without format {format}."
        remedy = "Its warnings say why. The other formats are available."
        raise FleetprofError(ErrorCode.NO_RESULT, detail, remedy)
    return body


def _covers_whole_job(record: AnyRecord, view: ResultView) -> bool:
    """False if ranks were left out on purpose."""
    is_sample = any(warning.code == WarningCode.SAMPLED for warning in record.warnings)
    is_narrowed = bool(view.labels or view.thread or view.process or view.request) or view.focus is not None
    selector = record.selector if isinstance(record, BatchRecord) else None
    return not (is_sample or is_narrowed or "rank" in (selector or {}).get("labels", {}))


def _add_context(report: Report, record: AnyRecord) -> None:
    """Adds to the summary what is stored in the record and not in the profile."""
    summary = report.summary
    summary.status = record.status
    # What triggered a capture happened before most of its stretches.
    if record.trigger and "between" not in summary.view:
        explain_trigger(summary, record.trigger, record.id)
    if isinstance(record, BatchRecord):
        summary.batch_id = record.id
    else:
        summary.profiling_id, summary.batch_id = record.id, record.batch_id
