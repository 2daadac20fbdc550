"""Which processes are stuck and which only slow, from repeated dumps."""

from collections.abc import Sequence

from fleetprof.model import summary
from fleetprof.model.summary import Member, MissingMember, Moved, Movement, ThreadPlace, Unmoved
from fleetprof.profile.fleet.members import main_first, member_of
from fleetprof.profile.meaning.application import own_frame, representative_frame
from fleetprof.profile.meaning.classify import classify
from fleetprof.profile.meaning.progress import sign_of_progress
from fleetprof.profile.model import Frame, Process, Profile, Thread


def movement_of(profile: Profile, missing: Sequence[MissingMember] = ()) -> Movement | None:
    """None unless the profile has repeated dumps."""
    dumps = max((process.dumps for process in profile.processes), default=0)
    if dumps < 2:
        return None
    movement = Movement(
        dumps=dumps,
        seconds=max(process.watched_seconds for process in profile.processes),
        unmoved=[],
        moved=[],
        unknown=[Member(node_id=member.node_id, pid=member.pid) for member in missing if member.pid],
    )
    for process in sorted(profile.processes, key=lambda process: (process.node_id, process.pid)):
        if process.dumps < dumps or not any(thread.dump and thread.progress for thread in process.threads):
            movement.unknown.append(member_of(process))
        elif isinstance(verdict := _verdict(profile, process), Unmoved):
            movement.unmoved.append(verdict)
        else:
            movement.moved.append(verdict)
    return movement


def _verdict(profile: Profile, process: Process) -> Moved | Unmoved:
    packages = profile.packages
    threads = [thread for thread in main_first(process) if thread.dump and thread.progress]
    numbers = {t.thread_id: t.dump.stack for t in threads if t.dump}

    def stack(thread: Thread) -> list[Frame]:
        return profile.frames_of(numbers[thread.thread_id])

    def only_waits(thread: Thread) -> bool:
        """For work, or for what the process's other threads do."""
        meaning = classify(stack(thread), packages)
        return meaning.status == "idle" or (meaning.wait == "result" and thread is main and bool(at_work))

    main, others = threads[0], threads[1:]
    moving = [thread for thread in threads if sign_of_progress(profile, process, thread)]
    at_work = [thread for thread in others if own_frame(stack(thread), packages) and not only_waits(thread)]
    still = [thread for thread in at_work if not sign_of_progress(profile, process, thread)]
    # If the main thread only waits for work or for other threads, those show whether there is progress.
    if not only_waits(main):
        telling = main
    elif at_work:
        telling = next(
            (thread for thread in at_work if sign_of_progress(profile, process, thread)), at_work[0]
        )
    else:
        joins = classify(stack(main), packages).wait == "join"
        telling = next(iter(moving), next((t for t in others if joins and not only_waits(t)), main))
    frames, sign = stack(telling), sign_of_progress(profile, process, telling)
    assert telling.dump and telling.progress
    place = representative_frame(frames, None if telling is main else 0, packages)
    if sign:
        return Moved(
            **member_of(process).model_dump(),
            sign=sign,
            place=None if sign == "stack" else summary.Frame(**place._asdict()),
            cpu_share=round(telling.progress.cpu_seconds / (process.watched_seconds or 1.0), 3),
            wakeups=telling.progress.wakeups,
            unmoved_threads=[
                ThreadPlace(
                    **representative_frame(stack(t), 0, packages)._asdict(),
                    thread_id=t.thread_id,
                    name=t.name,
                )
                for t in still
            ],
        )
    return Unmoved(
        **member_of(process).model_dump(),
        **place._asdict(),
        frames=[summary.Frame(**frame._asdict()) for frame in reversed(frames)],
        state="running" if telling.dump.active else "idle" if only_waits(telling) else "waiting",
        other_threads_moved=bool(moving),
        thread=telling.name,
    )
