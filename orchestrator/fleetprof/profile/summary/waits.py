"""A profile's time by the peer and the statement that it waited for."""

from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple

from fleetprof.model import summary
from fleetprof.profile.fleet.peers import PeerIndex
from fleetprof.profile.frames.reported import as_frame
from fleetprof.profile.meaning.application import own_frames, request_frames
from fleetprof.profile.meaning.classify import classify, place_of
from fleetprof.profile.meaning.idle import IdleSamples
from fleetprof.profile.model import Profile, ProfiledProcess
from fleetprof.profile.samples import StackLabels, add_up
from fleetprof.profile.sums import heaviest, sum_by_key

_MAX_WAITS = 200


class _Part(NamedTuple):
    process: ProfiledProcess
    stack: int
    labels: StackLabels
    weight: float


def wait_totals(profile: Profile, idle: IdleSamples, peers: PeerIndex) -> list[summary.WaitTotal]:
    if profile.kind not in ("wall", "stacks") or not profile.stack_labels:
        return []
    parts = [
        _Part(process, run.stack, labels, run.weight)
        for process in profile.processes_and_pool()
        for run in idle.busy(process, add_up(run for thread in process.threads for run in thread.runs))
        if (labels := profile.labels_of(run.stack)).wait or labels.statement
    ]
    groups = sorted(_groups(parts), key=lambda group: -sum(part.weight for part in group))[:_MAX_WAITS]
    whole = sum(run.weight for run in profile.totals()) or 1.0
    return [_total(profile, peers, group, whole) for group in groups]


def _groups(parts: list[_Part]) -> list[list[_Part]]:
    """A connection may close before its address is read. Such time joins its host's, if that has one peer."""
    addresses, remote = defaultdict(set), set()
    for _, _, labels, _ in parts:
        if labels.peer and labels.host:
            addresses[labels.host].add(labels.peer)
        if labels.wait:
            remote.add(labels.statement)
    groups = defaultdict(list)
    for part in parts:
        labels, known = part.labels, addresses[part.labels.host]
        # A driver also runs between its waits for a server.
        if labels.wait or labels.statement not in remote:
            peer = labels.peer or (next(iter(known)) if len(known) == 1 else labels.host)
            groups[labels.wait, peer, labels.program, labels.statement].append(part)
    return list(groups.values())


def _total(profile: Profile, peers: PeerIndex, parts: list[_Part], whole: float) -> summary.WaitTotal:
    value, main = sum(part.weight for part in parts), max(parts, key=lambda part: part.weight)
    pids = {part.labels.peer_pid for part in parts}
    labels = replace(
        main.labels,
        peer=max(part.labels.peer for part in parts),
        host=main.labels.host or max(part.labels.host for part in parts),
        peer_pid=pids.pop() if len(pids) == 1 else 0,
    )
    stack = profile.frames_of(heaviest(sum_by_key((part.stack, part.weight) for part in parts)))
    place = place_of(stack, classify(stack, profile.packages, suspended=profile.tasks), profile.packages)
    callers = [
        frame
        for frame in own_frames(request_frames(stack), profile.packages)
        if frame[:2] != place.frame[:2] and frame.function != "<module>"
    ]
    return summary.WaitTotal(
        **dict(peers.describe(main.process, labels)),
        value=round(value, 6),
        share=round(value / whole, 6),
        call=place.call,
        caller=summary.Frame(**place.frame._asdict()),
        under=as_frame(callers[-1] if callers else None),
    )
