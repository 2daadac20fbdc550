"""Native frames, and a dump without them."""

from functools import cache

from fleetprof.common.source_paths import is_native
from fleetprof.model import summary
from fleetprof.profile.model import Profile, ProfiledProcess, StackFrame, Thread
from fleetprof.profile.stack_table import StackTable


def is_native_frame(frame: StackFrame | summary.Frame) -> bool:
    """Without debug information, a native frame has no line, and its file is the program or the library."""
    has_no_source = not frame.line and bool(frame.file) and not frame.file.endswith((".py", ">"))
    return has_no_source or is_native(frame.file)


def without_native_frames(profile: Profile) -> Profile:
    """For comparing dumps. Threads in one Python call differ in native frames, if that call polls."""
    native = {index for index, frame in enumerate(profile.frames) if is_native_frame(frame)}
    if not native:
        return profile
    stripped = profile.model_copy(update={"frames": list(profile.frames), "stacks": list(profile.stacks)})
    table = StackTable(stripped)

    @cache
    def strip(stack: int) -> int:
        return table.stack_of_indexes(tuple(i for i in profile.stacks[stack] if i not in native))

    def thread_of(thread: Thread) -> Thread:
        runs = [run._replace(stack=strip(run.stack)) for run in thread.runs]
        kept = thread.model_copy(update={"runs": runs})
        if thread.dump:
            kept.dump = thread.dump.model_copy(update={"stack": strip(thread.dump.stack), "locals": None})
        if thread.progress:
            earlier = list(map(strip, thread.progress.earlier_stacks))
            kept.progress = thread.progress.model_copy(update={"earlier_stacks": earlier})
        return kept

    def process_of(process: ProfiledProcess) -> ProfiledProcess:
        children = [
            child if child.stack is None else child.model_copy(update={"stack": strip(child.stack)})
            for child in process.children
        ]
        threads = list(map(thread_of, process.threads))
        return process.model_copy(update={"threads": threads, "children": children})

    stripped.processes = list(map(process_of, profile.processes))
    return stripped
