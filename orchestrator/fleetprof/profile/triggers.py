"""Why a capture was taken, where no person asked, as the first thing that its summary says."""

from fleetprof.model.base import Notice
from fleetprof.model.records import TriggerInfo
from fleetprof.model.summary import Finding, Frame, Summary
from fleetprof.profile.origin import is_application, short_path


def explain_trigger(summary: Summary, trigger: TriggerInfo) -> None:
    evidence = trigger.model_dump(exclude={"detail"}, exclude_defaults=True)
    if trigger.type != "lag":
        subject = (
            f"Rule {trigger.rule} fired ({trigger.type})." if trigger.rule else f"Trigger: {trigger.type}."
        )
        detail = f"{subject} {trigger.detail or _reading(trigger)}".rstrip()
        summary.findings.insert(
            0, Finding(code="rule" if trigger.rule else "trigger", detail=detail, evidence=evidence)
        )
        return
    late = "was late" if trigger.reading is None else f"was {trigger.reading:.2f} s late"
    if trigger.frames:
        detail = f"The event loop {late}, and was in {_where(trigger.frames)}. {trigger.detail}".rstrip()
        summary.findings.insert(0, Finding(code="lag", detail=detail, evidence=evidence))
    else:
        detail = f"The event loop {late}, and no function can be blamed. {trigger.detail}".rstrip()
        summary.warnings.insert(0, Notice(code="lag_unattributed", detail=detail))


def _reading(trigger: TriggerInfo) -> str:
    return "" if trigger.reading is None else f"The reading was {trigger.reading:g}."


def _where(frames: list[Frame]) -> str:
    """The innermost frame, and the application's own code that led to it."""
    ours = next((frame for frame in frames if is_application(frame.file)), frames[0])
    return _place(ours) if ours is frames[0] else f"{_place(frames[0])}, called from {_place(ours)}"


def _place(frame: Frame) -> str:
    return f"{frame.function} ({short_path(frame.file)}:{frame.line})"
