"""Narrowing a profile to a function or a thread. The input is never changed."""

from collections.abc import Callable

from fleetprof.errors import FleetprofError
from fleetprof.model.base import Notice
from fleetprof.profile.model import Profile, Thread
from fleetprof.profile.parked import is_parked
from fleetprof.text import plural, shorten


def narrow(
    profile: Profile, *, focus: str | None = None, thread: str | None = None, fold_idle: bool = False
) -> Profile:
    if thread is not None:
        profile = _only_thread(profile, thread)
    if focus is not None:
        profile = _focus(profile, focus)
    return _fold_idle(profile) if fold_idle else profile


def _map_threads(profile: Profile, change: Callable[[Thread], Thread | None], note: Notice) -> Profile:
    processes = []
    for process in profile.processes:
        if threads := [changed for thread in process.threads if (changed := change(thread))]:
            processes.append(process.model_copy(update={"threads": threads}))
    return profile.model_copy(update={"processes": processes, "warnings": [*profile.warnings, note]})


def _only_thread(profile: Profile, wanted: str) -> Profile:
    narrowed = _map_threads(
        profile,
        lambda thread: thread if wanted in (thread.name, str(thread.thread_id)) else None,
        Notice(code="narrowed", detail=f"Only thread {wanted} is shown; shares are of that thread."),
    )
    if not narrowed.processes:
        known = dict.fromkeys(thread.name or str(thread.thread_id) for _, thread in profile.threads())
        raise FleetprofError(
            "invalid_request",
            f"This profile has no thread {shorten(wanted, 100)!r}.",
            f"Give a thread's name or id. It has: {shorten(', '.join(known), 300) or 'none'}.",
        )
    return narrowed


def _focus(profile: Profile, function: str) -> Profile:
    frames = {
        index
        for index, frame in enumerate(profile.frames)
        if frame.function == function or frame.function.endswith("." + function)
    }
    stacks = {index for index, stack in enumerate(profile.stacks) if not frames.isdisjoint(stack)}

    def keep_focused(thread: Thread) -> Thread | None:
        runs = [run for run in thread.runs if run.stack in stacks]
        return thread.model_copy(update={"runs": runs}) if runs else None

    note = Notice(code="narrowed", detail=f"Only stacks through {function} are shown; shares are of those.")
    narrowed = _map_threads(profile, keep_focused, note)
    if not narrowed.processes:
        raise FleetprofError(
            "invalid_request",
            f"No sample in this profile passes through a function named {shorten(function, 100)!r}.",
            "Give `focus` a function's name as the summary shows it.",
        )
    return narrowed


def _fold_idle(profile: Profile) -> Profile:
    sampled = [thread for _, thread in profile.threads() if thread.runs]
    parked = {id(thread) for thread in sampled if is_parked(profile, thread)}
    # With nothing else to show, where the threads are parked is the answer.
    if len(parked) in (0, len(sampled)):
        return profile
    note = Notice(
        code="narrowed", detail=f"Left out: {plural(len(parked), 'thread')} that only waited for work."
    )
    return _map_threads(profile, lambda thread: None if id(thread) in parked else thread, note)
