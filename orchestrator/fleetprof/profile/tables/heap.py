"""The tables of a census's summary. Each adds up the profile's processes."""

from collections import defaultdict

from fleetprof.model.summary import HeapUse, Holder, TypeTotal
from fleetprof.profile import census as stored
from fleetprof.profile.model import Profile

_MAX_HOLDERS = 20
_MAX_TYPES = 1000


def censuses_of(profile: Profile) -> list[stored.Census]:
    """They describe whole heaps, so a narrowed profile has none."""
    return [] if profile.narrowed else [process.census for process in profile.processes if process.census]


def types_of(profile: Profile) -> list[TypeTotal]:
    totals: dict[str, list[int]] = defaultdict(lambda: [0, 0])
    for census in censuses_of(profile):
        for each in census.types:
            totals[each.name][0] += each.count
            totals[each.name][1] += each.bytes
    named = sorted(totals.keys() - {stored.OTHER_TYPES}, key=lambda name: (-totals[name][1], name))
    rest = [totals[name] for name in totals.keys() - set(named[:_MAX_TYPES])]
    rows = [(name, *totals[name]) for name in named[:_MAX_TYPES]]
    if rest:
        rows.append((stored.OTHER_TYPES, *map(sum, zip(*rest, strict=True))))
    return [TypeTotal(name=name, count=count, bytes=size) for name, count, size in rows]


def holders_of(profile: Profile) -> list[Holder]:
    censuses = censuses_of(profile)
    whole = sum(census.heap_bytes for census in censuses)
    by_path: dict[str, list[stored.CensusHolder]] = defaultdict(list)
    members: dict[str, set[int]] = defaultdict(set)
    for number, census in enumerate(censuses):
        for holder in census.holders:
            by_path[holder.path].append(holder)
            members[holder.path].add(number)

    def added_up(same: list[stored.CensusHolder]) -> Holder:
        largest, size = max(same, key=lambda each: each.bytes), sum(each.bytes for each in same)
        return Holder(
            **vars(largest) | {"objects": sum(each.objects for each in same), "bytes": size},
            application=profile.is_application(largest.file),
            share=round(size / max(whole, 1), 6),
            processes=len(members[largest.path]),
        )

    return sorted(map(added_up, by_path.values()), key=lambda each: (-each.bytes, each.path))[:_MAX_HOLDERS]


def heap_use(profile: Profile) -> HeapUse | None:
    if not (each := [_use_of(census).model_dump() for census in censuses_of(profile)]):
        return None
    return HeapUse(**{name: sum(use[name] for use in each) for name in HeapUse.model_fields})


def _use_of(census: stored.Census) -> HeapUse:
    left = census.rss_bytes - census.explained_bytes
    mapped = min(census.mapped_bytes, left)
    free = min(census.free_bytes or 0, left - mapped)
    return HeapUse(
        objects=census.objects,
        bytes=census.heap_bytes,
        tracked_objects=census.tracked_objects,
        skipped_objects=census.skipped_objects,
        untouched_bytes=census.untouched_bytes,
        rss_bytes=census.rss_bytes,
        explained_bytes=census.explained_bytes,
        free_bytes=free,
        mapped_bytes=mapped,
        native_bytes=left - mapped - free,
        device_bytes=census.device_bytes,
        segment_bytes=census.segment_bytes,
        copied_bytes=census.copied_bytes,
    )


def describe_holder(holder: Holder) -> str:
    """`a dict of 1.2 million entries`"""
    if holder.root == "none":
        return "which no variable leads to"
    what = f"{'an' if holder.type[:1].lower() in 'aeio' else 'a'} {holder.type}"
    if holder.instances > 1:
        return f"{what} in each of {holder.instances:,} places"
    if (entries := holder.entries) is None:
        return what
    count = f"{entries / 1e6:.1f} million" if entries >= 10**6 else f"{entries:,}"
    up_to = "up to " if holder.processes > 1 else ""
    return f"{what} of {up_to}{count} {'entry' if entries == 1 else 'entries'}"
