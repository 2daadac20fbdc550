"""For an automatic capture, the first finding says what triggered it."""

from dataclasses import replace

from fleetprof.common.errors import Notice
from fleetprof.model.codes import FindingCode, WarningCode
from fleetprof.model.summary import Finding, Summary
from fleetprof.model.triggers import TriggerInfo, describe_lag
from fleetprof.profile.findings.next_steps import NextSteps
from fleetprof.profile.model import Profile, ProfiledProcess

_WATCHER_THREADS = "fleetprof-lag"


def without_watcher(profile: Profile, trigger: TriggerInfo | None) -> Profile:
    """Drops the lag watcher's threads. They only wait, and would dominate a small application's wall time."""
    if trigger is None or trigger.type != "lag":
        return profile

    def without(process: ProfiledProcess) -> ProfiledProcess:
        threads = [thread for thread in process.threads if not thread.name.startswith(_WATCHER_THREADS)]
        return replace(process, threads=threads or process.threads)

    return replace(profile, processes=[without(process) for process in profile.processes])


def explain_trigger(summary: Summary, trigger: TriggerInfo, source_id: str = "") -> None:
    if trigger.type == "exit" and any(each.code == FindingCode.PROCESS_ENDED for each in summary.findings):
        return
    if trigger.type in ("lag", "stall"):
        # A blocked thread uses no CPU, so it would be reported as idle.
        summary.findings = [finding for finding in summary.findings if finding.code != FindingCode.IDLE]
    if trigger.type == "lag" and not trigger.frames:
        summary.warnings.insert(0, Notice(code=WarningCode.LAG_UNATTRIBUTED, detail=describe_lag(trigger)))
        return
    reason = trigger.detail or ("" if trigger.reading is None else f"The reading was {trigger.reading:g}.")
    if trigger.type == "lag":
        code, detail = FindingCode.LAG, describe_lag(trigger)
    elif trigger.rule:
        code, detail = FindingCode.RULE, f"Rule {trigger.rule} fired. {reason}"
    else:
        code, detail = FindingCode.TRIGGER, f"This capture was triggered by {trigger.type}. {reason}"
    evidence = trigger.model_dump(exclude={"detail"}, exclude_defaults=True)
    step, is_fault = NextSteps(source_id).open(), trigger.type == "lag"
    finding = Finding(code=code, detail=detail.rstrip(), evidence=evidence, next_step=step, fault=is_fault)
    summary.findings.insert(0, finding)
