"""Tells an exit that interrupted a stuck call from one that came because the call had returned.

Both take less time than there is between two samples, and both can have the code 0.
"""

import re
from collections.abc import Mapping
from itertools import takewhile

from fleetprof.profile.meaning.application import is_in_request, own_frames
from fleetprof.profile.meaning.classify import classify
from fleetprof.profile.meaning.trails import FINISHED_SECONDS, Stack, Trail
from fleetprof_workers.agent.flight.exit_watch import SigtermHandler
from fleetprof_workers.agent.flight.stalls import ThreadStall

_HANDLER_NAME = re.compile(
    r"(?i)(?:^|[._])(?:sig|signal|sigterm|term|terminate|shutdown|stop|exit|quit|handler)(?:$|_[^_])"
)


def was_cut_short(
    stall: ThreadStall, trails: Mapping[int, Trail], packages: tuple[str, ...], handler: SigtermHandler | None
) -> bool:
    trail = trails.get(stall.thread_id)
    main = next((each for each in trails.values() if each.name == "MainThread" and each.runs), None)
    if not (trail and trail.runs and main):
        return False
    own = own_frames(stall.frames, packages)
    stacks = (run.stack for run in reversed(trail.runs))
    later = list(takewhile(lambda stack: own_frames(stack, packages) != own, stacks))[::-1]
    later_own = [frames for stack in later if (frames := own_frames(stack, packages))]

    # Python runs a handler in the main thread, on top of the call that it interrupts.
    if handler and trail is main and later_own:
        below, above = later_own[0][: len(own)], later_own[0][len(own) :]
        return below == own and bool(above and _HANDLER_NAME.search(above[0].function))
    # This loop never ends by itself. Other servers finish their requests, and then exit at once.
    if is_in_request(stall.frames) and not later_own and not any(map(_serves_forever, later)):
        served_until = next((run.until for run in reversed(main.runs) if _serves_forever(run.stack)), None)
        has_finished = trail is not main and later
        if served_until and not has_finished and abs(trail.runs[-1].until - served_until) <= FINISHED_SECONDS:
            return True
    if not (handler and trail is main and own):
        return False
    # A lock is taken in order to do something, and nothing was seen done.
    if own[-1] == stall.frames[-1]:
        return stall.activity == "lock" and handler.sources.waits_for_a_lock_forever(own[-1])
    return classify(stall.frames, packages).wait == "lock"


def _serves_forever(stack: Stack) -> bool:
    return any(f.function.endswith("serve_forever") and f.file.endswith("socketserver.py") for f in stack)
