"""A profile's time in the handlers of exceptions."""

from collections.abc import Iterable

from fleetprof.model.kinds import SAMPLED_KINDS
from fleetprof.model.summary import ExceptionTotal
from fleetprof.profile.frames.reported import as_frame
from fleetprof.profile.model import Profile
from fleetprof.profile.samples import SampleRun, StackLabels
from fleetprof.profile.sums import sum_by_key

_MAX_EXCEPTIONS = 50
# A library raises these when its cache lacks an entry, and then does its ordinary work in the handler.
_MISSES = ("AttributeError", "IndexError", "KeyError")


def exception_totals(profile: Profile, busy: Iterable[SampleRun], whole: float) -> list[ExceptionTotal]:
    if profile.kind not in SAMPLED_KINDS:
        return []
    labelled = ((profile.labels_of(run.stack), run.weight) for run in busy)
    values = sum_by_key(
        ((each.exception, each.raised_at), n) for each, n in labelled if _is_error(profile, each)
    )
    return [
        ExceptionTotal(
            type=type,
            raised_at=as_frame(frame),
            value=round(value, 6),
            share=round(value / (whole or 1.0), 6),
        )
        for (type, frame), value in sorted(values.items(), key=lambda item: -item[1])[:_MAX_EXCEPTIONS]
    ]


def _is_error(profile: Profile, labels: StackLabels) -> bool:
    is_in_library = labels.raised_at and not profile.is_application(labels.raised_at.file)
    return bool(labels.exception) and not (is_in_library and labels.exception in _MISSES)
