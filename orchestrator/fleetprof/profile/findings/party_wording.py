"""Threads and tasks as the subjects of sentences."""

from collections import defaultdict
from collections.abc import Mapping

from fleetprof.common.text import capitalized
from fleetprof.profile.fleet.members import thread_name
from fleetprof.profile.fleet.tasks import count_of
from fleetprof.profile.meaning.classify import Place
from fleetprof.profile.meaning.wait_graph import Obstacle, Party, WaitGraph

Counted = Mapping[Party, int]
_HOLDS = {
    "pool": "hold the pool's connections",
    "executor": "fill the thread pool",
    "future": "run the awaited work",
    "import": "import {}",
}


def by_place(parties: Counted) -> list[dict[Party, int]]:
    """The largest group first."""
    groups: dict[tuple[Place, bool], dict[Party, int]] = defaultdict(dict)
    for party, count in parties.items():
        groups[party.place, party.tasks is None][party] = count
    return sorted(groups.values(), key=lambda group: -sum(group.values()))


def name_of(group: Counted) -> str:
    """`thread scrubber`, or `6 tasks`"""
    party, count = next(iter(group)), sum(group.values())
    if party.thread and count == 1:
        return thread_name(party.thread)
    return count_of(count, party.tasks.type if party.tasks else "thread")


def waiting(parties: Counted, one: str = "", several: str = "") -> str:
    """`412 tasks wait in Semaphore.acquire, called from fetch_price (shop.py:31), and 3 more in ...`"""
    first, *others = by_place(parties)
    verb = (several or one or "wait") if sum(first.values()) > 1 else (one or "waits")
    sentence = f"{name_of(first)} {verb} in {next(iter(first)).place}"
    if functions := functions_of({party: count for group in others for party, count in group.items()}):
        where = "in " + " and ".join(functions[:2]) + (" and elsewhere" if functions[2:] else "")
        sentence += f", and {sum(sum(group.values()) for group in others):,} more {where}"
    return sentence


def holding(graph: WaitGraph, obstacle: Obstacle, holders: Counted) -> str:
    """Who holds it and where they are. If the holders are waiting too, the root of the chain comes first."""
    first, *others = by_place(holders)
    party, path = next(iter(first)), graph.path(obstacle)
    holds = _HOLDS.get(obstacle.type, f"hold the {obstacle.type}")
    holds = holds.format(obstacle.resource.name if obstacle.resource else "the module")
    if not (obstacle.is_certain or (obstacle.resource and obstacle.holders)):
        holds = f"seem to {holds}"
    is_waiting = party.place.call and party.meaning.status != "working"
    one, several = ("waits", "wait") if is_waiting else ("is", "are")
    if obstacle.type != "tasks":
        one, several = f"{holds.replace(' ', 's ', 1)}, and {one}", f"{holds}, and {several}"
    sentence = waiting(holders, one, several)
    if path[1:] and not others:
        sentence = f"{waiting({path[-1]: path[-1].count}, 'is', 'are')}. Behind that, {sentence}"
    return capitalized(sentence)


def functions_of(parties: Counted) -> list[str]:
    return list(dict.fromkeys(next(iter(group)).place.frame.function for group in by_place(parties)))
