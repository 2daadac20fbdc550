"""The processes of a batch: their roles, and their names in messages."""

from collections import defaultdict
from collections.abc import Sequence

from fleetprof.common.text import plural
from fleetprof.model.summary import Member, Outlier
from fleetprof.profile.model import Frame, Process, Profile

# With only two processes, there is no majority to differ from.
MIN_PEERS = 3


def by_role(profile: Profile) -> dict[str, list[Process]]:
    """The processes that may be compared with each other, the largest role first."""
    roles: dict[str, list[Process]] = defaultdict(list)
    for process in profile.processes:
        roles[process.labels.get("role", "")].append(process)
    return dict(sorted(roles.items(), key=lambda item: (-len(item[1]), item[0])))


def member_of(process: Process) -> Member:
    return Member(node_id=process.node_id, pid=process.pid, labels=process.labels)


def member_name(member: Member | Process, *, with_pid: bool = False) -> str:
    """`rank 17 on node-4`. A data loader inherits its parent's rank, so it is named by its pid."""
    where = f" on {member.node_id}" if member.node_id else ""
    if "rank" not in member.labels or member.labels.get("role", "training-rank") != "training-rank":
        return f"pid {member.pid}{where}"
    return f"rank {member.labels['rank']}{where}" + (f" (pid {member.pid})" if with_pid else "")


def member_names(members: Sequence[Member], limit: int, *, with_pid: bool = False) -> str:
    names = [member_name(member, with_pid=with_pid) for member in members[:limit]]
    if len(members) > limit:
        names.append(f"{len(members) - limit:,} more")
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def outlier_of(process: Process, frame: Frame, distance: float, detail: str) -> Outlier:
    """`detail` is a sentence without its subject."""
    return Outlier(
        **member_of(process).model_dump(),
        **frame._asdict(),
        distance=round(min(distance, 1.0), 4),
        detail=f"{member_name(process, with_pid=True)} {detail}",
    )


def count_of_role(count: int, role: str) -> str:
    """`4 celery-workers`"""
    return f"{count:,} {role}ren" if count != 1 and role.endswith("child") else plural(count, role)
