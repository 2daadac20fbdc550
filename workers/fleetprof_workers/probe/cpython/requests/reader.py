"""Reads a request from the frames of a server or a framework."""

import re
import struct
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from weakref import WeakKeyDictionary

from fleetprof.common.compat import UTC
from fleetprof_workers.probe.cpython.code import Code, Read
from fleetprof_workers.probe.cpython.memory import BadRead, read, word_in
from fleetprof_workers.probe.cpython.requests.frameworks import (
    ASGI,
    WSGI,
    RequestPlaces,
    known_places,
    may_have_interface,
)
from fleetprof_workers.probe.cpython.stacks import POINTER_MASK
from fleetprof_workers.probe.cpython.variables import LiveFrame, Variables

_TRACEPARENT = re.compile(r"[0-9a-f]{2}-(?!0{32})([0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}")
_MAX_HEADERS, _MAX_VALUES, _MAX_REMEMBERED, _SERIAL_LENGTH = 100, 16, 2**16, 128
# After a datetime's object head, hash and flag: its year, month, day, hour, minute, second and microsecond.
_DATETIME = struct.Struct(">9xHBBBBB3s")
# Time zones differ by multiples of this, so a time in an unknown zone gives an age up to it.
_ZONE_SECONDS = 900
# The interface's arguments come after at most so many others, such as `self`.
_LEADING_ARGUMENTS = 3


@dataclass(slots=True)
class RequestFacts:
    """`path`, `route_values` and `mounted_at` are real values. They leave the reader only with `locals`."""

    method: str = ""
    path: str = ""
    route: str | None = None
    view: str = ""
    # None unless the path has more parts than the route, which may then lack a prefix.
    route_values: tuple[str, ...] | None = None
    # None unless the route is a mount, whose application has found no route of its own so far.
    mounted_at: str | None = None
    name: str = ""
    # None if this request can't be told from the next.
    serial: object = None
    # A framework will give it a route, or has failed to.
    has_router: bool = False
    # This stack works for another task or greenlet, which has the request.
    is_delegated: bool = False
    # These two are read only for a dump.
    age_seconds: float | None = field(default=None, compare=False)
    trace_id: str = ""

    @property
    def is_known(self) -> bool:
        return bool(self.method or self.name)


class RequestReader:
    def __init__(self, variables: Variables) -> None:
        self._variables, self._objects = variables, variables.objects
        # A CPU profile needs no serials, and only a dump has details.
        self.with_serials, self.with_details = True, False
        self._places: WeakKeyDictionary[Code, RequestPlaces | None] = WeakKeyDictionary()
        # By method and route.
        self._views: dict[str, str] = {}

    def places_in(self, code: Code) -> RequestPlaces | None:
        if code not in self._places:
            places = known_places(code.name, code.file)
            self._places[code] = places or (
                self._by_arguments(code) if may_have_interface(code.file) else None
            )
        return self._places[code]

    def _by_arguments(self, code: Code) -> RequestPlaces | None:
        """It reads the names of only those functions whose names have the right lengths."""
        objects = self._objects
        with suppress(BadRead):
            names = objects.tuple_items(code.name_tuples[0], _LEADING_ARGUMENTS + 3)
            regions = [number for name in names for number in (name + objects.layout.str_length, 1)]
            lengths = (objects.memory.gather(regions) if len(names) > 1 else None) or b""
            for places, wanted in (
                (WSGI, ["environ", "start_response"]),
                (ASGI, ["scope", "receive", "send"]),
            ):
                at = lengths.find(bytes(map(len, wanted)))
                if at >= 0 and self._variables.names_in(code)[at : at + len(wanted)] == wanted:
                    return places
        return None

    def add(self, facts: RequestFacts, frames: Sequence[LiveFrame], read_frame: Read) -> None:
        """Fills in what `facts` lacks. `frames` are outermost first."""
        known = [(places, frame) for frame in frames if (places := self.places_in(frame[1]))]
        routed = [(places, frame) for places, frame in known if places.route]
        # Middleware may pass on a copy of the request, and only the innermost has the route.
        for places, frame in routed[-1:] if facts.route is None else ():
            facts.has_router |= not places.route_values or "/starlette/" in frame[1].file
            with suppress(BadRead):
                facts.method = facts.method or self._variables.text(frame, read_frame, places.method)
                self._add_route(facts, places, frame, read_frame)
        # Every read delays the target, and a route alone names a request.
        if facts.route is not None and facts.method and not (self.with_serials or self.with_details):
            return
        for places, frame in known:
            with suppress(BadRead):
                if not places.future and self._add_identity(facts, places, frame, read_frame):
                    return

    def serial_regions(self, frames: Sequence[LiveFrame], read_frame: Read) -> list[int]:
        """Memory that differs for each request: a local variable and its value. Empty if there is none."""
        for frame in frames:
            places = self.places_in(frame[1])
            if places and (slot := self._variables.slot_of(frame, places.serial)):
                address = word_in(read_frame(slot, 8), 0) & POINTER_MASK
                region = address and self._serial_region(address)
                return [slot, 8, *region] if region else []
        return []

    def future_in(self, frames: Sequence[LiveFrame], read_frame: Read) -> int:
        """Of the job that a pool's thread runs, or 0."""
        for frame in frames:
            if (places := self.places_in(frame[1])) and places.future:
                return self._variables.find(frame, read_frame, places.future)
        return 0

    def _add_identity(
        self, facts: RequestFacts, places: RequestPlaces, frame: LiveFrame, read_frame: Read
    ) -> bool:
        """Returns whether the frame has a request."""
        variables = self._variables
        if places.name:
            facts.name = facts.name or self._name_of(variables.find(frame, read_frame, places.name))
        else:
            facts.method = facts.method or variables.text(frame, read_frame, places.method)
            if facts.method and (facts.route is None or self.with_details):
                facts.path = facts.path or variables.text(frame, read_frame, places.path)
        if not facts.is_known:
            return False
        if self.with_serials and (serial := variables.find(frame, read_frame, places.serial)):
            facts.serial = self._serial_of(serial)
        if self.with_details:
            facts.age_seconds = self._age_of(variables.find(frame, read_frame, places.began))
            facts.trace_id = self._trace_id_in(variables.find(frame, read_frame, places.traceparent))
        return True

    def _add_route(
        self, facts: RequestFacts, places: RequestPlaces, frame: LiveFrame, read_frame: Read
    ) -> None:
        variables = self._variables
        address = variables.find(frame, read_frame, places.route, "str")
        if not (address or variables.find(frame, read_frame, places.mount_sign)):
            return
        route = variables.text_at(address)
        path = variables.text(frame, read_frame, places.path) if places.route_values else ""
        if path.count("/") > route.count("/"):
            whole = variables.text(frame, read_frame, places.whole_route) if address else "/{path}"
            if whole.count("/") > route.count("/"):
                route, facts.mounted_at = whole, variables.text(frame, read_frame, places.mounted_at)
            values = variables.find(frame, read_frame, places.route_values, "dict")
            items = variables.instances.items(values, _MAX_VALUES)
            # If the value of a `{name:path}` was not read, its parts would pass for a prefix.
            if ":path}" not in route or route.count("{") <= len(items) < _MAX_VALUES:
                facts.path, facts.route_values = path, tuple(map(variables.text_at, items))
        facts.route, facts.view = route, self._view_of(route, facts, places, frame, read_frame)

    def _view_of(
        self, route: str, facts: RequestFacts, places: RequestPlaces, frame: LiveFrame, read_frame: Read
    ) -> str:
        # Under other prefixes, the same route has other views.
        if not facts.method or facts.route_values is not None:
            return self._name_of(self._variables.find(frame, read_frame, places.view))
        if (key := f"{facts.method} {route}") not in self._views:
            if len(self._views) > _MAX_REMEMBERED:
                self._views.clear()
            self._views[key] = self._name_of(self._variables.find(frame, read_frame, places.view))
        return self._views[key]

    def _name_of(self, address: int) -> str:
        """A string, or the qualified name of a function or method."""
        variables, objects, layout = self._variables, self._objects, self._objects.layout
        if address and variables.type_name(address) == "method":
            address = objects.word(address + layout.object_head)
        if address and variables.type_name(address) == "function":
            address = objects.word(address + layout.function_name)
        return variables.text_at(address)

    def _serial_of(self, address: int) -> bytes | None:
        region = self._serial_region(address)
        return read(self._objects.memory, *region) if region else None

    def _serial_region(self, address: int) -> tuple[int, int] | None:
        start = address + self._objects.layout.object_head
        match self._variables.type_name(address):
            case "str":
                return self._objects.text(address, _SERIAL_LENGTH).region
            case "float":
                return start, 8
            case "datetime.datetime":
                return start + 9, _DATETIME.size - 9
            case "dict" if self._objects.layout.minor < 14 and not self._objects.layout.free_threaded:
                # Each change of a dict gives it a new tag, so one request may count as several.
                return start + 8, 8
        return None

    def _age_of(self, address: int) -> float | None:
        """A lower bound."""
        name, start = (
            address and self._variables.type_name(address),
            address + self._objects.layout.object_head,
        )
        if name == "float":
            (began,) = struct.unpack("<d", read(self._objects.memory, start, 8))
            return max(time.time() - began, 0.0) if 0 < began < 2**33 else None
        if name != "datetime.datetime":
            return None
        year, month, day, hour, minute, second, fraction = _DATETIME.unpack(
            read(self._objects.memory, start, _DATETIME.size)
        )
        with suppress(ValueError):
            moment = datetime(year, month, day, hour, minute, second, int.from_bytes(fraction, "big"), UTC)
            return (time.time() - moment.timestamp()) % _ZONE_SECONDS
        return None

    def _trace_id_in(self, address: int) -> str:
        variables, objects = self._variables, self._objects
        if not address:
            return ""
        value, name = variables.text_at(address), variables.type_name(address)
        if name.endswith("RawRequestMessage"):
            # aiohttp's is compiled, and the headers are its only tuple.
            head = objects.layout.object_head
            fields = objects.words(address + head, min((objects.type_of(address).basic_size - head) // 8, 16))
            address = next((each for each in fields if variables.instances.class_name(each) == "tuple"), 0)
        for pair in variables.instances.items(address, _MAX_HEADERS) if not value else ():
            parts = variables.instances.items(pair, 2)
            if len(parts) == 2 and variables.text_at(parts[0]).lower() == "traceparent":
                value = variables.text_at(parts[1])
        found = _TRACEPARENT.match(value)
        return found[1] if found else ""
