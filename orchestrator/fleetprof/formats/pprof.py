"""pprof's gzipped `perftools.profiles.Profile` message. The enums hold its field numbers."""

import gzip
from collections.abc import Iterator
from enum import IntEnum

from fleetprof.common.text import printable
from fleetprof.formats.protobuf_wire import delimited, integer, packed, varint
from fleetprof.formats.report import Report
from fleetprof.formats.shared import batch_wording
from fleetprof.profile.model import Process, Profile, Run, Thread, add_up


class _Profile(IntEnum):
    SAMPLE_TYPE = 1
    SAMPLE = 2
    MAPPING = 3
    LOCATION = 4
    FUNCTION = 5
    STRING_TABLE = 6
    TIME_NANOS = 9
    DURATION_NANOS = 10
    PERIOD_TYPE = 11
    PERIOD = 12
    COMMENT = 13


class _ValueType(IntEnum):
    TYPE = 1
    UNIT = 2


class _Sample(IntEnum):
    LOCATION_ID = 1
    VALUE = 2
    LABEL = 3


class _Label(IntEnum):
    KEY = 1
    STR = 2


class _Mapping(IntEnum):
    ID = 1
    FILENAME = 5
    HAS_FUNCTIONS = 7
    HAS_FILENAMES = 8
    HAS_LINE_NUMBERS = 9


class _Location(IntEnum):
    ID = 1
    MAPPING_ID = 2
    LINE = 4


class _Line(IntEnum):
    FUNCTION_ID = 1
    LINE = 2


class _Function(IntEnum):
    ID = 1
    NAME = 2
    FILENAME = 4


_NANOSECONDS = 10**9
_MAPPING_ID = 1


def render(report: Report) -> bytes:
    return gzip.compress(b"".join(_Encoder(report).fields()), compresslevel=6, mtime=0)


def _value_types(profile: Profile) -> list[tuple[str, str]]:
    """pprof shows the last one unless told otherwise."""
    if profile.unit == "seconds":
        return [("samples", "count"), (profile.kind, "nanoseconds")]
    if profile.unit == "bytes":
        return [("objects", "count"), ("space", "bytes")]
    return [("threads", "count")]


def _values(profile: Profile, run: Run) -> list[int]:
    if profile.unit == "seconds":
        return [run.samples, round(run.weight * _NANOSECONDS)]
    if profile.unit == "bytes":
        return [run.samples, round(run.weight)]
    return [round(run.weight)]


class _Encoder:
    def __init__(self, report: Report) -> None:
        self._report = report
        self._profile = report.profile
        self._strings = {"": 0}

    def fields(self) -> Iterator[bytes]:
        yield from self._header()
        yield from self._samples()
        yield from self._locations()
        # Last, because the other fields add to it.
        for string in self._strings:
            yield delimited(_Profile.STRING_TABLE, string.encode())

    def _string(self, field: int, text: str) -> bytes:
        # pprof prints names to the terminal as they are.
        return integer(field, self._strings.setdefault(printable(text), len(self._strings)))

    def _value_type(self, field: int, name: str, unit: str) -> bytes:
        return delimited(field, self._string(_ValueType.TYPE, name), self._string(_ValueType.UNIT, unit))

    def _header(self) -> Iterator[bytes]:
        profile, summary = self._profile, self._report.summary
        value_types = _value_types(profile)
        for value_type in value_types:
            yield self._value_type(_Profile.SAMPLE_TYPE, *value_type)
        yield self._value_type(_Profile.PERIOD_TYPE, *value_types[-1])
        yield integer(_Profile.PERIOD, round(_NANOSECONDS / rate) if (rate := summary.quality.rate) else 1)
        if profile.started_at:
            yield integer(_Profile.TIME_NANOS, round(profile.started_at.timestamp() * _NANOSECONDS))
        yield integer(_Profile.DURATION_NANOS, round(profile.elapsed * _NANOSECONDS))
        yield self._string(_Profile.COMMENT, self._report.title)
        if answer := batch_wording.answer(summary):
            yield self._string(_Profile.COMMENT, answer)
        for outlier in batch_wording.outliers(summary):
            yield self._string(_Profile.COMMENT, f"Outlier: {outlier}")
        for missing in batch_wording.missing(summary.missing):
            yield self._string(_Profile.COMMENT, f"Missing: {missing}")
        for finding in summary.findings:
            yield self._string(_Profile.COMMENT, f"Finding: {finding.detail}")
        for warning in summary.warnings:
            yield self._string(_Profile.COMMENT, f"Warning: {warning.detail}")
        # Without a mapping that claims its symbols, pprof goes looking for a binary.
        yield delimited(
            _Profile.MAPPING,
            integer(_Mapping.ID, _MAPPING_ID),
            self._string(_Mapping.FILENAME, "python"),
            integer(_Mapping.HAS_FUNCTIONS, True),
            integer(_Mapping.HAS_FILENAMES, True),
            integer(_Mapping.HAS_LINE_NUMBERS, True),
        )

    def _samples(self) -> Iterator[bytes]:
        profile = self._profile
        # Ids start at 1.
        location_ids = [varint(index + 1) for index in range(len(profile.frames))]
        for process, thread in profile.threads():
            labels = b"".join(self._labels(process, thread))
            for run in add_up(thread.runs):
                innermost_first = [location_ids[frame] for frame in reversed(profile.stacks[run.stack])]
                yield delimited(
                    _Profile.SAMPLE,
                    delimited(_Sample.LOCATION_ID, *innermost_first),
                    packed(_Sample.VALUE, _values(profile, run)),
                    labels,
                )

    def _labels(self, process: Process, thread: Thread) -> Iterator[bytes]:
        labels = {
            "node": process.node_id,
            "pid": str(process.pid or ""),
            "thread": thread.name,
            "thread_id": str(thread.thread_id) if process.pid else "",
            "role": process.labels.get("role", ""),
            "rank": process.labels.get("rank", ""),
        }
        for key, value in labels.items():
            if value:
                yield delimited(_Sample.LABEL, self._string(_Label.KEY, key), self._string(_Label.STR, value))

    def _locations(self) -> Iterator[bytes]:
        profile = self._profile
        function_ids: dict[tuple[str, str], int] = {}
        for index in sorted({frame for run in profile.totals() for frame in profile.stacks[run.stack]}):
            function, file, line = profile.frames[index]
            function_id = function_ids.setdefault((function, file), len(function_ids) + 1)
            yield delimited(
                _Profile.LOCATION,
                integer(_Location.ID, index + 1),
                integer(_Location.MAPPING_ID, _MAPPING_ID),
                delimited(_Location.LINE, integer(_Line.FUNCTION_ID, function_id), integer(_Line.LINE, line)),
            )
        for (function, file), function_id in function_ids.items():
            # No system name: given an equal one, pprof takes `<module>` for a C++ template and erases it.
            yield delimited(
                _Profile.FUNCTION,
                integer(_Function.ID, function_id),
                self._string(_Function.NAME, function),
                self._string(_Function.FILENAME, file),
            )
