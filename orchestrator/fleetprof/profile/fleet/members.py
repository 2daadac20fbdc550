"""Naming the processes of a batch, and the frame that says where one of them is."""

from collections import defaultdict
from collections.abc import Sequence

from fleetprof.common.source_paths import is_application, short_path
from fleetprof.common.text import plural
from fleetprof.model.summary import Member
from fleetprof.profile.model import Frame, Process, Profile

# With two, neither is the odd one.
MIN_PEERS = 3
_FORKS = ("/multiprocessing/popen_fork.py", "/billiard/popen_fork.py")


def by_role(profile: Profile) -> dict[str, list[Process]]:
    """The processes that may be compared with each other, the largest role first."""
    roles: dict[str, list[Process]] = defaultdict(list)
    for process in profile.processes:
        roles[process.labels.get("role", "")].append(process)
    return dict(sorted(roles.items(), key=lambda item: (-len(item[1]), item[0])))


def member_of(process: Process) -> Member:
    return Member(node_id=process.node_id, pid=process.pid, labels=process.labels)


def member_name(member: Member | Process, *, with_pid: bool = False) -> str:
    """`rank 17 on node-4`. A data loader inherits its parent's rank, so it goes by its pid."""
    where = f" on {member.node_id}" if member.node_id else ""
    if "rank" not in member.labels or member.labels.get("role", "training-rank") != "training-rank":
        return f"pid {member.pid}{where}"
    return f"rank {member.labels['rank']}{where}" + (f" (pid {member.pid})" if with_pid else "")


def member_names(members: Sequence[Member], limit: int, *, with_pid: bool = False) -> str:
    names = [member_name(member, with_pid=with_pid) for member in members[:limit]]
    if len(members) > limit:
        names.append(f"{len(members) - limit:,} more")
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def count_of_role(count: int, role: str) -> str:
    """`4 celery-workers`"""
    return f"{count:,} {role}ren" if count != 1 and role.endswith("child") else plural(count, role)


def place(frame: Frame) -> str:
    if not frame.file:
        return frame.function
    return f"{frame.function} ({short_path(frame.file)}{f':{frame.line}' if frame.line else ''})"


def telling_frame(stack: Sequence[Frame], shared: int | None = None) -> Frame:
    """Where a person would say that a thread is. `stack` runs outermost first.

    Many different waits end in the same few functions of the standard library, so those come last. Past
    the `shared` frames that its peers have too, the application's own code comes first.
    """
    # A forked child still has the frames of its parent's call, which say nothing of its own work.
    start = max((depth for depth, frame in enumerate(stack) if frame.file.endswith(_FORKS)), default=0)
    own = stack[max(start, shared) :] if shared is not None else ()
    for frame in reversed(own):
        if is_application(frame.file):
            return frame
    for frame in reversed(stack[start:]):
        if is_application(frame.file) or ("-packages/" in frame.file and frame.file.endswith(".py")):
            return frame
    return stack[-1]
