"""A profile's time in imports, by the module that the application imported."""

from collections import defaultdict
from collections.abc import Iterable

from fleetprof.common.source_paths import library_module, short_path
from fleetprof.model.kinds import SAMPLED_KINDS
from fleetprof.model.summary import ImportTotal
from fleetprof.profile.frames.reported import as_frame
from fleetprof.profile.meaning.own_code import OwnCode
from fleetprof.profile.model import Profile
from fleetprof.profile.samples import SampleRun, StackFrame
from fleetprof.profile.sums import heaviest
from fleetprof.profile.timeline import timed_runs

_IMPORT = ("_find_and_load", "<frozen importlib._bootstrap>")
_MAX_IMPORTS = 50
_UNNAMED = "<unknown module>"


def import_totals(profile: Profile, busy: Iterable[SampleRun], whole: float) -> list[ImportTotal]:
    """A library counts with all that it imports. The application's modules count only their own code."""
    starts = {index for index, frame in enumerate(profile.frames) if frame[:2] == _IMPORT}
    if profile.kind not in SAMPLED_KINDS or not starts:
        return []
    code, running = OwnCode(profile), _running_modules(profile)
    # By the line of the import, and then by module.
    values: dict[StackFrame | None, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for run in busy:
        if not starts.isdisjoint(indexes := code.since_fork(run.stack)) and (
            found := _import_in(profile, [profile.frames[index] for index in indexes], running)
        ):
            values[found[0]][found[1]] += run.weight
    by_module: dict[str, dict[StackFrame | None, float]] = defaultdict(dict)
    for line, modules in values.items():
        # While a module is found, compiled or linked, no frame has its name.
        unnamed = modules.pop(_UNNAMED, 0.0)
        modules[heaviest(modules) if modules else _UNNAMED] += unnamed
        for module, value in modules.items():
            by_module[module][line] = value
    totals = [
        ImportTotal(
            module=module,
            imported_at=as_frame(heaviest(lines)),
            value=round(sum(lines.values()), 6),
            share=round(sum(lines.values()) / (whole or 1.0), 6),
        )
        for module, lines in by_module.items()
    ]
    return sorted(totals, key=lambda total: -total.value)[:_MAX_IMPORTS]


def _running_modules(profile: Profile) -> set[str]:
    """The application's files that were being imported in a thread's first and last sample.

    A program can run whole inside an import.
    """
    files = set[str]()
    for _, thread in profile.threads():
        if runs := timed_runs(thread) or thread.runs:
            first, last = ({f.file for f in profile.frames_of(runs[at].stack)} for at in (0, -1))
            files.update(filter(profile.is_application, first & last))
    return files


def _import_in(
    profile: Profile, stack: list[StackFrame], running: set[str]
) -> tuple[StackFrame | None, str] | None:
    """The line that imports, and the module."""
    found: tuple[StackFrame | None, str] | None = None
    own, is_importing = None, False
    for frame in stack:
        if frame[:2] == _IMPORT and not is_importing:
            found, is_importing = (own, _UNNAMED), True
        elif profile.is_application(frame.file):
            if is_importing and frame.function == "<module>":
                found = None if frame.file in running else (own, _module_name(frame.file))
            own, is_importing = frame, False
        elif is_importing and frame.function == "<module>" and found and found[1] == _UNNAMED:
            found = own, _module_name(frame.file)
    return found


def _module_name(file: str) -> str:
    return library_module(file) or short_path(file)
