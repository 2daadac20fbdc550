"""pprof's file format: a gzipped protobuf message."""

import gzip

from fleetprof.common.text import printable
from fleetprof.formats.report import Report
from fleetprof.formats.shared import answer, layout
from fleetprof.profile.model import Profile, ProfiledProcess, Thread
from fleetprof.profile.samples import SampleRun, add_up
from fleetprof_protos.v1 import pprof_pb2

_NANOSECONDS = 10**9
_MAPPING_ID = 1
_STACK_LABELS = {"request", "view", "wait", "peer", "host", "program", "statement", "exception"}


class _StringTable(dict[str, int]):
    """Gives each string the next index when it is first looked up."""

    def __missing__(self, text: str) -> int:
        return self.setdefault(text, len(self))


def render(report: Report) -> bytes:
    profile, rate = report.profile, report.summary.quality.rate
    said = answer.statements(report.summary) + answer.warnings(report.summary)
    strings = _StringTable({"": 0})
    types = [pprof_pb2.ValueType(type=strings[name], unit=strings[unit]) for name, unit in _types(profile)]
    message = pprof_pb2.Profile(
        sample_type=types,
        period_type=types[-1],
        period=round(_NANOSECONDS / rate) if rate else 1,
        time_nanos=round(profile.started_at.timestamp() * _NANOSECONDS) if profile.started_at else 0,
        duration_nanos=round(profile.elapsed * _NANOSECONDS),
        comment=[strings[comment] for comment in [report.title, *map(layout.labelled, said)]],
    )
    # Unless a mapping says that it has its symbols, pprof searches for a binary to read them from.
    message.mapping.add(
        id=_MAPPING_ID,
        filename=strings["python"],
        has_functions=True,
        has_filenames=True,
        has_line_numbers=True,
    )
    _add_samples(message, profile, strings)
    _add_locations(message, profile, strings)
    # pprof prints names to the terminal without escaping them.
    message.string_table.extend(map(printable, strings))
    return gzip.compress(message.SerializeToString(), compresslevel=6, mtime=0)


def _types(profile: Profile) -> list[tuple[str, str]]:
    """The name and unit of each value of a sample. pprof shows the last one by default."""
    if profile.unit == "seconds":
        return [("samples", "count"), (profile.kind, "nanoseconds")]
    if profile.unit == "bytes":
        return [("objects", "count"), ("space", "bytes")]
    return [("threads", "count")]


def _values(profile: Profile, run: SampleRun) -> list[int]:
    weight = round(run.weight * (_NANOSECONDS if profile.unit == "seconds" else 1))
    return [weight] if profile.unit == "threads" else [run.samples, weight]


def _add_samples(message: pprof_pb2.Profile, profile: Profile, strings: _StringTable) -> None:
    for process, thread in profile.threads():
        for run in add_up(thread.runs):
            own = profile.stack_labels.get(run.stack)
            pairs = (
                _labels(process, thread)
                | ({name: getattr(own, name) for name in _STACK_LABELS} if own else {})
            ).items()
            labels = [pprof_pb2.Label(key=strings[key], str=strings[value]) for key, value in pairs if value]
            location_ids = [frame + 1 for frame in reversed(profile.stacks[run.stack])]
            message.sample.add(location_id=location_ids, value=_values(profile, run), label=labels)


def _labels(process: ProfiledProcess, thread: Thread) -> dict[str, str]:
    return {
        "node": process.node_id,
        "pid": str(process.pid or ""),
        "thread": thread.name,
        "thread_id": str(thread.thread_id) if process.pid else "",
        "role": process.labels.get("role", ""),
        "rank": process.labels.get("rank", ""),
    }


def _add_locations(message: pprof_pb2.Profile, profile: Profile, strings: _StringTable) -> None:
    function_ids: dict[tuple[str, str], int] = {}
    for index in sorted({frame for run in profile.totals() for frame in profile.stacks[run.stack]}):
        function, file, line = profile.frames[index]
        function_id = function_ids.setdefault((function, file), len(function_ids) + 1)
        location = message.location.add(id=index + 1, mapping_id=_MAPPING_ID)
        location.line.add(function_id=function_id, line=line)
    for (function, file), function_id in function_ids.items():
        # No `system_name`: if it equals the name, pprof erases `<module>` as if it were a C++ template.
        message.function.add(id=function_id, name=strings[function], filename=strings[file])
