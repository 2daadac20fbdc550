"""Which ranks of a job wait for which, by the groups and the peers of their calls."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Literal, NamedTuple

from fleetprof.profile.fleet.members import main_first
from fleetprof.profile.fleet.ranks import MAX_WORLD_SIZE, CollectiveWait, collective_wait
from fleetprof.profile.model import Dump, Profile, ProfiledProcess
from fleetprof.profile.training import GroupCall

Cause = Literal["failed", "stopped", "absent", "cycle", "mismatch", "elsewhere"]
_DEFAULT_GROUP = "0"
_CAUSES: tuple[Cause, ...] = ("failed", "stopped", "absent", "elsewhere")


class RankWait(NamedTuple):
    wait: CollectiveWait
    call: GroupCall
    seconds: float


class Verdict(NamedTuple):
    cause: Cause
    roots: list[int]
    # The ranks whose waits lead to the roots.
    victims: list[int]


class RankGraph:
    """A rank waits at a meeting, with a group or with one peer. A meeting waits for those not there."""

    def __init__(self, profile: Profile, ranks: list[tuple[int, ProfiledProcess]]) -> None:
        self.processes = dict(ranks)
        # Two jobs of one size can't be told apart.
        ranks = ranks if len(self.processes) == len(ranks) else []
        self.waits = {rank: wait for rank, process in ranks if (wait := _wait_of(profile, process))}
        self._present: dict[GroupCall, set[int]] = defaultdict(set)
        for rank, wait in self.waits.items():
            self._present[wait.call].add(rank)
        calls = [
            (rank, call)
            for rank, process in ranks
            for thread in process.threads
            if thread.dump and not process.stopped and (call := _call_of(profile, process, thread.dump))
        ]
        # In a call, but not seen to stay there.
        self.passing = {rank for rank, _ in calls} - self.waits.keys()
        # One that has only just come to a meeting isn't stuck, but it isn't missing either.
        for rank, call in calls:
            if call.peer is None and call in self._present:
                self._present[call].add(rank)
        self._awaited = {call: self._missing_from(call) for call in self._present}
        self._awaited_at: dict[int, list[GroupCall]] = defaultdict(list)
        for call, awaited in self._awaited.items():
            for rank in awaited:
                self._awaited_at[rank].append(call)

    def _missing_from(self, call: GroupCall) -> list[int]:
        if call.peer is None:
            return [rank for rank in call.ranks if rank not in self._present[call]]
        theirs, (rank, *_) = self.waits.get(call.peer), self._present[call]
        # A send has met its receive, and the data is on its way.
        is_met = (
            theirs and theirs.call.peer == rank and theirs.wait.collective != self.waits[rank].wait.collective
        )
        return [] if is_met else [call.peer]

    @property
    def has_one_full_meeting(self) -> bool:
        """Then only the calls themselves can be wrong."""
        return len(self._present) == 1 and not self._awaited_at

    def verdicts(self) -> Iterator[Verdict]:
        """The gravest first. Each waiting rank is in one at most."""
        left = dict(self.waits)
        ends: dict[Cause, list[int]] = defaultdict(list)
        for rank in sorted(self._awaited_at.keys() - self.waits.keys()):
            ends[self._cause_of(rank)].append(rank)
        for cause in _CAUSES[:-1]:
            if victims := self._take_victims(ends[cause], left):
                yield Verdict(cause, ends[cause], victims)
        for call, present in self._present.items():
            by_name = _grouped({rank: left[rank].wait.collective for rank in present if rank in left})
            if (
                call.peer is None
                and not self._awaited[call]
                and by_name[1:]
                and not self.has_one_full_meeting
            ):
                roots = [rank for ranks in by_name[:-1] for rank in ranks]
                victims = [*by_name[-1], *self._take_victims(list(present), left, but=present)]
                yield Verdict("mismatch", roots, sorted(victims))
        if cycle := self._in_cycles(left):
            # The meeting that the fewest of its ranks have come to is likeliest to be the wrong one.
            shares = {rank: self._share_present(left[rank].call) for rank in cycle}
            least = min(shares.values())
            roots = [rank for rank in sorted(cycle) if shares[rank] == least]
            yield Verdict("cycle", roots, self._take_victims(roots, left, but=set(roots)))
        if victims := self._take_victims(ends["elsewhere"], left):
            yield Verdict("elsewhere", ends["elsewhere"], victims)

    def _cause_of(self, rank: int) -> Cause:
        if not (process := self.processes.get(rank)):
            return "absent"
        if any(thread.dump and thread.dump.has_failed for thread in process.threads):
            return "failed"
        return "stopped" if process.stopped else "elsewhere"

    def _share_present(self, call: GroupCall) -> float:
        return len(self._present[call]) / (len(self._present[call]) + len(self._awaited[call]))

    def _take_victims(
        self, roots: list[int], left: dict[int, RankWait], but: set[int] | None = None
    ) -> list[int]:
        """Removes them from `left`, and `but` too."""
        for rank in but or ():
            left.pop(rank, None)
        victims, pending, seen = [], list(roots), set[GroupCall]()
        while pending:
            for call in self._awaited_at.get(pending.pop(), ()):
                found = [] if call in seen else [rank for rank in self._present[call] if left.pop(rank, None)]
                seen.add(call)
                victims += found
                pending += found
        return sorted(victims)

    def _in_cycles(self, left: dict[int, RankWait]) -> set[int]:
        """Drops the meetings that wait for no other, and those that none waits for, again and again."""
        calls = {wait.call for wait in left.values()}
        onward = {c: {left[rank].call for rank in self._awaited[c] if rank in left} for c in calls}
        backward: dict[GroupCall, set[GroupCall]] = {call: set() for call in calls}
        for call, others in onward.items():
            for other in others:
                backward[other].add(call)
        pending = [call for call in calls if not (onward[call] and backward[call])]
        while pending:
            if (call := pending.pop()) in calls:
                calls.remove(call)
                for others, links in ((onward[call], backward), (backward[call], onward)):
                    for other in others:
                        links[other].discard(call)
                        pending += [] if links[other] else [other]
        return {rank for rank, wait in left.items() if wait.call in calls}


def _grouped(names: dict[int, str]) -> list[list[int]]:
    """The ranks of each name, the most common name last."""
    by_name = defaultdict(list)
    for rank in sorted(names):
        by_name[names[rank]].append(rank)
    return sorted(by_name.values(), key=len)


def _call_of(profile: Profile, process: ProfiledProcess, dump: Dump) -> GroupCall | None:
    """A backward pass doesn't show its group, but without subgroups that is the whole job."""
    size = process.labels.get("world_size", "")
    is_whole = process.membership and not process.membership.has_subgroups and size.isdecimal()
    if is_whole and not dump.group_call and profile.labels_of(dump.stack).awaits_ranks:
        return GroupCall(group=_DEFAULT_GROUP, spans=((0, min(int(size), MAX_WORLD_SIZE), 1),))
    return dump.group_call


def _wait_of(profile: Profile, process: ProfiledProcess) -> RankWait | None:
    """A stopped rank is in no meeting, whatever its stack says."""
    calls = ((t.dump, _call_of(profile, process, t.dump)) for t in main_first(profile, process) if t.dump)
    dump, call = next((pair for pair in calls if pair[1]), (None, None))
    if process.stopped or not (dump and call and (wait := collective_wait(profile, process))):
        return None
    # One that has woken since may be in a later round of the same call.
    is_new = any(
        t.dump is dump and t.progress and t.progress.wakeups and not t.progress.polls for t in process.threads
    )
    if is_new or not process.watched_seconds:
        return None
    return RankWait(wait, call, max(dump.waited_seconds, process.watched_seconds))
