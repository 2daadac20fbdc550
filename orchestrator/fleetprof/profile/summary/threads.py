"""One thread of a dump, as the summary shows it."""

from collections.abc import Mapping

from fleetprof.model.summary import DumpFrame, ThreadException, ThreadStack
from fleetprof.profile.fleet.peers import PeerIndex
from fleetprof.profile.frames.reported import as_frame
from fleetprof.profile.meaning.wait_graph import Party, WaitGraph
from fleetprof.profile.model import Profile, Thread


def thread_stack(
    profile: Profile, graph: WaitGraph, peers: PeerIndex, thread: Thread, blame: Mapping[Party, str | None]
) -> ThreadStack:
    """`profile` and `thread` have the native frames, which the graph lacks."""
    process, party, dump = graph.process, graph.threads[thread.thread_id], thread.dump
    assert dump
    frames = [
        DumpFrame(**frame._asdict(), locals=dump.locals[depth] if dump.locals else None)
        for depth, frame in enumerate(profile.frames_of(dump.stack))
    ]
    labels, status = party.labels, party.status(blame)
    exception = ThreadException(
        type=labels.exception,
        raised_at=as_frame(labels.raised_at),
        uncaught=dump.has_failed,
        message=dump.exception_message or None,
    )
    waited = round(party.waited_seconds, 2) if status == "blocked" else 0.0
    return ThreadStack(
        node_id=process.node_id,
        pid=process.pid,
        thread_id=thread.thread_id,
        name=thread.name,
        active=dump.active,
        owns_gil=dump.owns_gil,
        state=dump.state,
        wait_channel=dump.wait_channel,
        waits_for="gil" if dump.activity == "gil" else "lock" if thread.lock_frame is not None else None,
        lock_owner=thread.lock.holder if thread.lock and thread.lock.owner_was_read else None,
        status=status,
        blame=blame.get(party),
        wait=peers.describe(process, labels)
        if labels.peer or (party.external_waits and status != "idle")
        else None,
        waited_seconds=waited or None,
        waited_is_exact=bool(waited) and party.waited_is_exact,
        exception=exception if labels.exception else None,
        request=labels.request or None,
        frames=frames[::-1],
    )
