"""Why a capture was taken, where no person asked, as the first thing that its summary says."""

from fleetprof.model.base import Notice
from fleetprof.model.records import TriggerInfo
from fleetprof.model.summary import Finding, Frame, Summary
from fleetprof.profile.frames.origin import is_application, short_path
from fleetprof.profile.model import Process, Profile

_WATCHER_THREADS = "fleetprof-lag"


def without_watcher(profile: Profile, trigger: TriggerInfo | None) -> Profile:
    """A lag watcher's own threads only wait, and would take most of a small application's wall time."""
    if trigger is None or trigger.type != "lag":
        return profile

    def without(process: Process) -> Process:
        threads = [thread for thread in process.threads if not thread.name.startswith(_WATCHER_THREADS)]
        return process.model_copy(update={"threads": threads or process.threads})

    return profile.model_copy(update={"processes": [without(process) for process in profile.processes]})


def explain_trigger(summary: Summary, trigger: TriggerInfo) -> None:
    if trigger.type == "lag":
        # A loop that is blocked uses no CPU either.
        summary.findings = [finding for finding in summary.findings if finding.code != "idle"]
    if trigger.type == "lag" and not trigger.frames:
        summary.warnings.insert(0, Notice(code="lag_unattributed", detail=describe_lag(trigger)))
        return
    if trigger.type == "lag":
        code, detail = "lag", describe_lag(trigger)
    elif trigger.rule:
        code, detail = "rule", f"Rule {trigger.rule} fired. {_why(trigger)}"
    else:
        code, detail = "trigger", f"This capture was triggered by {trigger.type}. {_why(trigger)}"
    evidence = trigger.model_dump(exclude={"detail"}, exclude_defaults=True)
    summary.findings.insert(0, Finding(code=code, detail=detail.rstrip(), evidence=evidence))


def describe_lag(trigger: TriggerInfo) -> str:
    late = "late" if trigger.reading is None else f"{trigger.reading:.2f} s late"
    if trigger.frames:
        where = _where(trigger.frames)
        return f"The event loop was held up in {where}, and was already {late}. {trigger.detail}".rstrip()
    return f"The event loop was {late}, and no function can be blamed. {trigger.detail}".rstrip()


def _why(trigger: TriggerInfo) -> str:
    return trigger.detail or ("" if trigger.reading is None else f"The reading was {trigger.reading:g}.")


def _where(frames: list[Frame]) -> str:
    """The innermost frame, and the application's own code that led to it."""
    ours = next((frame for frame in frames if is_application(frame.file)), frames[0])
    return _place(ours) if ours is frames[0] else f"{_place(frames[0])}, called from {_place(ours)}"


def _place(frame: Frame) -> str:
    return f"{frame.function} ({short_path(frame.file)}:{frame.line})"
