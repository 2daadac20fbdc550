"""What is at an address of code: its function and library, and how to get from there to its caller."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from fleetprof.common.source_paths import NO_FILE
from fleetprof.common.text import shorten
from fleetprof.profile.frames.native import GENERATED_CODE, unnamed_code
from fleetprof_workers.probe import arch
from fleetprof_workers.probe.cpython.code import MAX_NAME_LENGTH, Frame
from fleetprof_workers.probe.linux import procfs
from fleetprof_workers.probe.linux.mappings import Mapping
from fleetprof_workers.probe.native.expressions import Place, base_and_offset, place_of
from fleetprof_workers.probe.native.libraries import Libraries, library_of
from fleetprof_workers.probe.native.tables.client import Tables
from fleetprof_workers.probe.native.tables.messages import LibraryRequest, Operation, SiteFacts, SiteRequest

_MAX_SITES = 2**16


class UnwindRule(NamedTuple):
    """The caller's stack pointer is a register plus an offset, or else what `expression` computes."""

    base: int | None
    offset: int
    # The return address and the base registers.
    saved: tuple[tuple[int, Place], ...]
    expression: Sequence[Operation] = ()
    # The bytes below the frame pointer that hold saved registers.
    pushed_bytes: int = 0
    is_outermost: bool = False
    is_signal: bool = False


class Site(NamedTuple):
    frame: Frame
    is_interpreter: bool = False
    rule: UnwindRule | None = None
    # The address of its function, or 0.
    start: int = 0


def _rule_of(facts: SiteFacts) -> UnwindRule | None:
    if "frame" not in facts:
        return None
    saved = {register: place_of(operations) for register, operations in facts["saved"]}
    lowest = min((place for place in saved.values() if isinstance(place, int)), default=0)
    return UnwindRule(
        *base_and_offset(facts["frame"]),
        tuple(each for each in saved.items() if each[0] in (arch.RETURN_ADDRESS, *arch.BASE_REGISTERS)),
        facts["frame"],
        max(-lowest - 16, 0),
        bool(facts["is_outermost"]),
        bool(facts["is_signal"]),
    )


class Sites(dict[int, Site | None]):
    """By address, filled on demand. None where there is no code."""

    def __init__(self, pid: int, libraries: Libraries, tables: Tables, interpreter: re.Pattern[str]) -> None:
        super().__init__()
        self._libraries, self._tables, self._interpreter = libraries, tables, interpreter
        self._uid = int(procfs.status(pid).get("Uid", "-1").split()[0])
        # By inode and path: the tables' generation and the library's number. None if it can't be read.
        self._numbers: dict[tuple[int, str], tuple[int, int] | None] = {}

    def __missing__(self, address: int) -> Site | None:
        if not (mapping := self._libraries.code_at(address)):
            return None
        if len(self) > _MAX_SITES:
            self.clear()
        site = self[address] = self._site(mapping, address)
        return site

    def is_in_library(self, address: int) -> bool:
        """For any word of a stack. It is quick, since it doesn't read the mappings again."""
        mapping = self._libraries.code_at(address, may_refresh=False)
        return bool(mapping and mapping.has_file)

    def _site(self, mapping: Mapping, address: int) -> Site:
        if not (library := library_of(mapping)):
            return Site((GENERATED_CODE, NO_FILE, 0))
        site = Site((unnamed_code(os.path.basename(library)), library, 0))
        site = site._replace(is_interpreter=bool(self._interpreter.search(mapping.path)))
        facts = self._facts(mapping, mapping.offset + address - mapping.addresses.start)
        # The answer comes from a process that the library may have taken over.
        with suppress(TypeError, ValueError, KeyError, IndexError):
            site = site._replace(rule=_rule_of(facts))
            frame = shorten(str(facts["name"]), MAX_NAME_LENGTH), library, 0
            site = site._replace(frame=frame, start=address - facts["distance"])
        return site

    def _facts(self, mapping: Mapping, offset: int) -> SiteFacts:
        key, tables = (mapping.inode, mapping.path), self._tables
        known = self._numbers.get(key, (-1, 0))
        if known and known[0] != tables.generation:
            known = self._numbers[key] = self._open(mapping)
        facts: SiteFacts | None = known and tables.facts(SiteRequest(library=known[1], offset=offset))
        if facts is None:
            self._numbers[key] = None
        return facts or SiteFacts()

    def _open(self, mapping: Mapping) -> tuple[int, int] | None:
        with suppress(OSError):
            file, loaded_at = self._libraries.open(mapping)
            with file:
                number = self._tables.open(LibraryRequest(uid=self._uid, loaded_at=loaded_at), file.fileno())
            return None if number is None else (self._tables.generation, number)
        return None
