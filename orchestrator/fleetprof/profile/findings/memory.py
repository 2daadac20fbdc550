"""Findings about what holds a heap, and about memory that a census or a memory profile doesn't explain."""

from collections.abc import Iterator

from fleetprof.common.text import format_bytes, plural
from fleetprof.model.codes import FindingCode
from fleetprof.profile.findings.context import Context, Found
from fleetprof.profile.model import ProfiledProcess
from fleetprof.profile.tables.growth import growth_of, unexplained_growth
from fleetprof.profile.tables.heap import censuses_of, describe_holder, heap_use, holders_of

_HOLDERS_NAMED = 3
_LARGE_SHARE = 0.1
# Both limits are per process. Libraries' own tables stay below the first.
_LARGE_BYTES = 4 * 2**20
_ELSEWHERE_BYTES = 64 * 2**20
_COPIED_BYTES = 32 * 2**20
_NOTABLE_PART = 0.05


def large_holders(context: Context) -> Iterator[Found]:
    censuses = censuses_of(context.profile)
    whole = "the heaps" if censuses[1:] else "the heap"
    if any(census.partial for census in censuses):
        whole = f"the part of {whole} that was read"
    for holder in holders_of(context.profile)[:_HOLDERS_NAMED]:
        largest = max(each.bytes for c in censuses for each in c.holders if each.path == holder.path)
        if largest < _LARGE_BYTES or holder.share < _LARGE_SHARE:
            continue
        subject, cause = f"{holder.path}, {describe_holder(holder)}, holds", ""
        if holder.root == "none":
            subject = f"Objects that no Python variable leads to ({holder.path}) hold"
            cause = " They are garbage that awaits the collector, or C code holds them."
        amount = format_bytes(holder.bytes)
        if censuses[1:]:
            amount += f" over {len(censuses):,} processes ({format_bytes(largest)} in the largest)"
        yield Found(
            code=FindingCode.LARGE_HOLDER,
            detail=f"{subject} {amount}, {holder.share:.0%} of {whole}.{cause}",
            evidence=holder.model_dump(),
            next_step=context.steps.show(focus=holder.path),
        )


def outside_the_heap(context: Context) -> Iterator[Found]:
    """A partial census gives no finding, because the memory that it didn't read may be objects too."""
    censuses, use = censuses_of(context.profile), heap_use(context.profile)
    if not use or any(census.partial for census in censuses):
        return
    rest = use.rss_bytes - use.explained_bytes
    if rest < max(use.explained_bytes, _ELSEWHERE_BYTES * len(censuses)):
        return
    worst = max(context.profile.processes, key=_bytes_outside)
    native = "native memory"
    if any(census.free_bytes is None for census in censuses):
        native += " or free space in the allocator"
    places = [
        (
            use.native_bytes,
            native,
            "While it grows, a memory profile with native frames shows what allocates it.",
            context.steps.capture("memory", worst, native=True, leaks=True),
        ),
        (
            use.free_bytes,
            "free space in the allocator",
            "Free space is left from an earlier peak, and will be reused. A memory profile shows such peaks.",
            context.steps.capture("memory", worst),
        ),
        (
            use.mapped_bytes,
            "mapped files or shared memory",
            f"`pmap -x {worst.pid}` lists the mappings.",
            None,
        ),
    ]
    places.sort(key=lambda place: -place[0])
    listed = [f"{format_bytes(size)} is {name}" for size, name, *_ in places if size >= _NOTABLE_PART * rest]
    *_, advice, command = places[0]
    yield Found(
        code=FindingCode.MEMORY_ELSEWHERE,
        detail=f"Python's objects explain only {use.explained_bytes / use.rss_bytes:.0%} of an RSS of "
        f"{format_bytes(use.rss_bytes)}. Of the rest, {' and '.join(listed)}. {advice}",
        evidence=use.model_dump(),
        next_step=command,
    )


def _bytes_outside(process: ProfiledProcess) -> int:
    return process.census.rss_bytes - process.census.explained_bytes if process.census else 0


def outside_the_trace(context: Context) -> Iterator[Found]:
    profile = context.profile
    if not (facts := unexplained_growth(profile)):
        return
    worst = max(profile.processes, key=growth_of)
    advice, command = "`fleetprof heap` shows what holds the memory.", context.steps.capture("heap", worst)
    if not profile.trace_python_allocators:
        advice = f"`--trace-python-allocators` shows the lines that make small objects, and {advice}"
        command = context.steps.capture("memory", worst, leaks=profile.leaks, trace_python_allocators=True)
    yield Found(
        code=FindingCode.MEMORY_ELSEWHERE,
        detail=f"{facts} {advice}",
        evidence={"rss_growth_bytes": sum(map(growth_of, profile.processes))},
        next_step=command,
    )


def beside_the_heap(context: Context) -> Iterator[Found]:
    censuses, use = censuses_of(context.profile), heap_use(context.profile)
    if not use:
        return
    evidence = use.model_dump()
    if use.copied_bytes >= max(_COPIED_BYTES, _NOTABLE_PART * use.rss_bytes):
        detail = (
            f"About {format_bytes(use.copied_bytes)} is pages that a fork has copied from its parent and not "
            "changed. Reading an object writes its count of references, so keep large data in arrays, such "
            "as NumPy's or Arrow's."
        )
        yield Found(FindingCode.COPIED_PAGES, detail, evidence, None)
    if use.segment_bytes >= _ELSEWHERE_BYTES:
        segments = plural(sum(census.segments for census in censuses), "segment")
        detail = (
            f"{format_bytes(use.segment_bytes)} is mapped from /dev/shm, in {segments}. A batch from a data "
            "loader keeps its segment for as long as it is held."
        )
        yield Found(FindingCode.SHARED_SEGMENTS, detail, evidence, None, fault=False)
    if use.device_bytes:
        detail = (
            f"Tensors also hold {format_bytes(use.device_bytes)} of device memory, which no holder includes."
        )
        yield Found(FindingCode.DEVICE_MEMORY, detail, evidence, None, fault=False)
