"""The finding about a recorded process that has ended: how, and where it was."""

from collections import defaultdict
from collections.abc import Iterator

from fleetprof.common.amounts import format_seconds
from fleetprof.common.text import format_bytes
from fleetprof.model.codes import FindingCode
from fleetprof.profile.findings.rule import Context, Found
from fleetprof.profile.frames.location import describe_frame
from fleetprof.profile.meaning.application import own_frame, representative_frame
from fleetprof.profile.meaning.classify import classify
from fleetprof.profile.model import Frame, Process, Profile, Thread, heaviest

# The very last samples are often in a signal handler, or in the code that prints a traceback. So the last
# place is the latest in the application that has a few samples, or else the commonest of the last seconds.
_LAST_SECONDS, _SETTLED_SECONDS = 2.0, 0.3
_NOTABLE_GROWTH, _NOTABLE_GROWTH_BYTES = 1.1, 16 * 2**20
_PROCESSES_NAMED = 3


def process_ended(context: Context) -> Iterator[Found]:
    profile = context.profile
    for process in [process for process in profile.processes if process.exit][:_PROCESSES_NAMED]:
        assert process.exit
        detail = f"Pid {process.pid} {process.exit.cause}"
        evidence = {"pid": process.pid, **process.exit.model_dump(mode="json")}
        command = context.steps.open()
        if found := _last_place(profile, process):
            thread, frame = found
            detail += " while" if process.exit.signal else ". At the end"
            detail += f" it was in {describe_frame(frame)}"
            detail += f", in thread {thread.name}" if len(process.threads) > 1 and thread.name else ""
            evidence |= {"frame": frame._asdict(), "thread": thread.name}
            command = context.steps.show(lines=frame.function)
        elif any(thread.dump for thread in process.threads):
            detail += ". It was waiting for work"
        detail += "."
        if process.timeline and (sizes := [size for size in process.timeline.rss_bytes if size]):
            evidence["rss_bytes"] = sizes
            detail += f" Its RSS was {format_bytes(sizes[-1])}"
            if sizes[-1] >= max(_NOTABLE_GROWTH * sizes[0], sizes[0] + _NOTABLE_GROWTH_BYTES):
                detail += f", up from {format_bytes(sizes[0])} in {format_seconds(round(process.elapsed))}"
            detail += "."
        yield Found(code=FindingCode.PROCESS_ENDED, detail=detail, evidence=evidence, next_step=command)


def _last_place(profile: Profile, process: Process) -> tuple[Thread, Frame] | None:
    """The last place of a thread that had work.

    Of several such threads it takes the one that ran most, or else the one that had moved most recently. A
    thread that has slept in one place throughout is more likely a background thread than the cause.
    """
    places = [(thread, frame) for thread in process.threads if (frame := _place_of(profile, thread))]

    def rank(place: tuple[Thread, Frame]) -> tuple[bool, float, bool, bool]:
        thread, frame = place
        busy = (thread.cpu_seconds or 0.0) if thread.dump and thread.dump.active else 0.0
        return profile.is_application(frame.file), busy, len(thread.runs) > 1, thread.name == "MainThread"

    return max(places, key=rank, default=None)


def _place_of(profile: Profile, thread: Thread) -> Frame | None:
    if thread.dump is None:
        return None
    # Only a wall profile's runs cover the time without gaps.
    runs = (thread.ordered_runs or thread.runs) if profile.kind == "wall" else []
    # None is waiting for work.
    seconds: dict[Frame | None, float] = defaultdict(float)
    left = _LAST_SECONDS
    for stack, weight in [(run.stack, run.weight) for run in reversed(runs)] or [(thread.dump.stack, left)]:
        frames = profile.frames_of(stack)
        own = own_frame(frames, profile.packages)
        is_idle = classify(frames, profile.packages).status == "idle"
        place = None if is_idle else own or representative_frame(frames)
        seconds[place] += min(weight, left)
        if seconds[place] >= _SETTLED_SECONDS and place in (own, None):
            return place
        if (left := left - weight) <= 0:
            break
    return heaviest(seconds)
