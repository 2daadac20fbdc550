"""The message about a capture that has ended."""

from dataclasses import replace
from datetime import UTC, datetime

from fleetprof.api.results.renderer import Renderer
from fleetprof.common.errors import FleetprofError, Problem
from fleetprof.common.masking.fields import mask_model
from fleetprof.common.text import printable, shorten
from fleetprof.formats.shared import wording
from fleetprof.formats.shared.answer import statements
from fleetprof.model.codes import ErrorCode, FindingCode
from fleetprof.model.destinations import Answer, Message
from fleetprof.model.summary import Summary
from fleetprof.store.destinations import Awaited
from fleetprof.store.stored_record import StoredRecord

# These keep a message under the 20 kB that Standard Webhooks recommends.
_ITEMS, _TEXT_LENGTH = 3, 800


async def compose(awaited: Awaited, record: StoredRecord | None, renderer: Renderer) -> Message:
    """Its `url` is a path, since each destination may reach the API by another address."""
    origin, _, name = awaited.source.partition(":")
    answer = Answer.model_validate({"headline": "", origin: name, "url": f"/history?tag={origin}%3D{name}"})
    try:
        if record is None:
            remedy = "`fleetprof audit` shows who deleted it."
            raise FleetprofError(ErrorCode.NOT_FOUND, "It was deleted before its result was read.", remedy)
        _describe(answer, record)
        if record.has_result:
            _add_summary(answer, Summary.model_validate_json((await renderer.render(record, "summary")).body))
        else:
            answer.error = record.error or Problem(
                code=ErrorCode.NO_RESULT, detail=f"It was {record.status}."
            )
    except FleetprofError as error:
        if error.code in (ErrorCode.STORE_UNAVAILABLE, ErrorCode.OVERLOADED):
            raise
        answer.error = error.problem
    if answer.error:
        answer.headline = _line(f"The capture has no result. {answer.error.detail}")
        answer.details = [_line(answer.error.remedy)] if answer.error.remedy else []
    ended = record.finished if record and record.finished else datetime.now(UTC)
    # An earlier release may have stored the record, with its error unmasked.
    answer = mask_model(answer).model_copy(update={"url": answer.url})
    return Message(
        type="capture.failed" if answer.error else "capture.finished", timestamp=ended, data=answer
    )


def _describe(answer: Answer, record: StoredRecord) -> None:
    answer.kind, answer.status, answer.trigger = record.spec.kind, record.status, record.spec.trigger
    if record.type == "batch":
        answer.batch_id, answer.url = record.id, f"/batches/{record.id}"
    else:
        answer.profiling_id, answer.url = record.id, f"/profiles/{record.id}"
        answer.target = printable(wording.title(record.spec.kind, [(record.node, record.spec.pid or 0)], 0))


def _add_summary(answer: Answer, summary: Summary) -> None:
    # The message has the trigger itself.
    summary.findings = [f for f in summary.findings if f.code not in (FindingCode.RULE, FindingCode.TRIGGER)]
    answer.headline, *answer.details = (_line(each.text) for each in statements(summary)[: 1 + _ITEMS])
    places = [(process.node_id, process.pid) for process in summary.processes]
    answer.target = printable(wording.title(summary.kind, places, len(summary.missing)))
    answer.findings = [
        finding.model_copy(update={"detail": _line(finding.detail), "evidence": {}})
        for finding in summary.findings[:_ITEMS]
    ]
    answer.warnings = [replace(one, detail=_line(one.detail)) for one in summary.warnings[:_ITEMS]]


def _line(text: str) -> str:
    return shorten(printable(text), _TEXT_LENGTH)
