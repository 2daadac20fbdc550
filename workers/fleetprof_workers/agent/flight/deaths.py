"""Decides which ends are deaths, and keeps those until the API has stored them."""

import signal
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import replace

from fleetprof.model.recorders import MAX_REPORTED_EXITS, ReportedExit, Trouble
from fleetprof.profile.process_exit import Exit
from fleetprof_workers.agent.flight.exit_watch import OomKills, SigtermHandler, is_dying
from fleetprof_workers.agent.flight.history import History
from fleetprof_workers.agent.flight.last_seen import interrupted_stalls, last_seen, last_stalls, longest_stall
from fleetprof_workers.agent.flight.ring import Chunk
from fleetprof_workers.probe.process.target import TargetProcess

# How a service manager, a terminal or a person asks a program to stop. A handler often exits with 128 + it.
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)
# For each recorder and kind of trouble on this node.
MAX_EXITS, EXITS_WINDOW_SECONDS = 5, 600.0
# How long a thread must have been stuck. An unknown status is mostly 0, after a last call that was only slow.
STUCK_SECONDS, _STUCK_SECONDS_IF_UNKNOWN = 5.0, 30.0


def may_be_oom_kill(ended: Exit) -> bool:
    return ended.code is None and ended.signal in (None, "SIGKILL")


def is_oom_victim(history: History, kills: OomKills, others: Iterable[History]) -> bool:
    """Whether one of the counted OOM kills was of this process.

    A pool stops its other workers when one is killed, and they see the same count. Within one limit the
    kernel chooses the largest. Between cgroups, the kills go to those with the best evidence.
    """

    def is_rival(other: History) -> bool:
        before = other.oom_counts.get(kills.counter)
        # With a lower count, it had ended before our reading.
        if other is history or not before or before.kills < history.oom_counts[kills.counter].kills:
            return False
        if any((path, count.inode) in kills.survivors for path, count in other.oom_counts.items()):
            return False
        shares_cgroup = next(iter(other.oom_counts)) == next(iter(history.oom_counts))
        if shares_cgroup and other.rss_bytes <= history.rss_bytes:
            return False
        if other.exit and (other.examination is None or other.examination.done()):
            return other.exit.oom_killed
        is_candidate = other.oom_kills is not None if other.exit else is_dying(other.target)
        return is_candidate and (shares_cgroup or _evidence(other) > _evidence(history))

    return sum(map(is_rival, others)) < kills.number


def _evidence(history: History) -> tuple[bool, bool, int]:
    is_counted = bool(history.oom_kills and history.oom_kills.is_own)
    return is_counted, bool(history.exit and history.exit.signal), history.rss_bytes


def examined(
    ended: Exit,
    ended_at: float,
    target: TargetProcess,
    chunks: Sequence[Chunk],
    handler: SigtermHandler | None = None,
) -> Exit:
    """Adds where it was last seen, and whether it is a death. It runs off the event loop."""
    messages = [message for chunk in chunks for message in chunk.messages()]
    ended, seen = replace(ended), None
    if not (trouble_of(ended) or ended.unwatched):
        if ended.code != 0:
            at_least = STUCK_SECONDS if _was_asked(ended) else _STUCK_SECONDS_IF_UNKNOWN
            seen = longest_stall(
                last_stalls(target, messages, at_least, was_abrupt=ended.was_abrupt), ended_at
            )
        if not (seen or _was_asked(ended)):
            seen = longest_stall(interrupted_stalls(target, messages, STUCK_SECONDS, handler), ended_at)
        ended.was_stuck = seen is not None
    known_end = None if ended.unwatched else ended_at
    ended.last_seen = seen or last_seen(target, messages, known_end, was_abrupt=ended.was_abrupt)
    ended.is_death = trouble_of(ended) is not None
    return ended


def trouble_of(ended: Exit) -> Trouble | None:
    """An unknown status is no sign of trouble: before Linux 6.15, most clean exits have one."""
    if ended.oom_killed:
        return "oom"
    if ended.missed_timeout or ((ended.signal or ended.code) and not _was_asked(ended)):
        return "failure"
    return "stuck" if ended.was_stuck else None


def _was_asked(ended: Exit) -> bool:
    return any(ended.signal == each.name or ended.code == 128 + each for each in _STOP_SIGNALS)


class PendingExits:
    """Each heartbeat repeats them until the API answers that it has queued their profiles."""

    def __init__(self) -> None:
        self.exits: list[ReportedExit] = []
        # By recorder.
        self.capped: Counter[str] = Counter()
        self._times: dict[tuple[str, Trouble], deque[float]] = defaultdict(lambda: deque(maxlen=MAX_EXITS))

    def add(self, reported: ReportedExit) -> bool:
        """False if a crash loop has used up the recorder's allowance, or too many wait."""
        times, now = self._times[reported.recorder, reported.trouble], time.monotonic()
        is_looping = len(times) == MAX_EXITS and now - times[0] < EXITS_WINDOW_SECONDS
        if is_looping or not self._make_room(reported.trouble):
            self.capped[reported.recorder] += 1
            return False
        times.append(now)
        self.exits.append(reported)
        return True

    def _make_room(self, trouble: Trouble) -> bool:
        """If the list is full, drops the newest exit of the commonest kind, unless that is `trouble`."""
        if len(self.exits) < MAX_REPORTED_EXITS:
            return True
        [(commonest, _)] = Counter(each.trouble for each in self.exits).most_common(1)
        if commonest != trouble:
            dropped = next(each for each in reversed(self.exits) if each.trouble == commonest)
            self.exits.remove(dropped)
            self.capped[dropped.recorder] += 1
        return commonest != trouble

    def remove(self, process_keys: Sequence[str]) -> None:
        self.exits = [each for each in self.exits if each.process_key not in process_keys]

    def keep_only(self, recorders: set[str]) -> None:
        self.exits = [each for each in self.exits if each.recorder in recorders]
        for key in [key for key in self._times if key[0] not in recorders]:
            del self._times[key], self.capped[key[0]]
