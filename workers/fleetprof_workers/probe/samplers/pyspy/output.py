"""Reading py-spy's dumps and recordings."""

import json
import re
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import NamedTuple

from fleetprof.profile.samples import StackFrame

_ERRORS = re.compile(r"Samples: \d+ Errors: (\d+)")
_TIME = r"(\d{4}-[\d-]+T[\d:.]+Z)"
_PAUSE = re.compile(rf"{_TIME}[^\n]* attached to thread.*?{_TIME}[^\n]* detached from thread", re.DOTALL)
_THREAD_TITLE = re.compile(r'Thread (\w+) "(.*)"', re.DOTALL)


@dataclass
class DumpedThread:
    # The kernel's id in the target's PID namespace; before Python 3.11, often unknown.
    kernel_id: int | None
    pthread_id: int
    name: str
    active: bool
    owns_gil: bool
    # Outermost first.
    frames: list[StackFrame]
    locals: list[dict[str, str]] | None


class SampledThread(NamedTuple):
    # The kernel's id where py-spy knew it, else the pthread id.
    thread_id: int
    name: str
    # Indexes into the recording's frames, outermost first.
    samples: list[list[int]]


class PySpyOutput(NamedTuple):
    frames: list[StackFrame]
    threads: list[SampledThread]
    errors: int


def parse_dump(output: bytes) -> list[DumpedThread]:
    threads = []
    for thread in json.loads(output):
        listed = thread["frames"][::-1]
        frames = [StackFrame(frame["name"], frame["filename"], frame["line"]) for frame in listed]
        values = [
            {local["name"]: local["repr"] or "?" for local in frame["locals"] or ()} for frame in listed
        ]
        threads.append(
            DumpedThread(
                kernel_id=thread["os_thread_id"],
                pthread_id=thread["thread_id"],
                name=thread["thread_name"] or "",
                active=thread["active"],
                owns_gil=thread["owns_gil"],
                frames=frames,
                locals=values if any(values) else None,
            )
        )
    # py-spy lists the newest thread first.
    return threads[::-1]


def parse_pause(log: str) -> float:
    """The seconds between each attach and detach of one thread in py-spy's debug log."""
    return sum(
        (datetime.fromisoformat(ended) - datetime.fromisoformat(began)).total_seconds()
        for began, ended in _PAUSE.findall(log)
    )


def parse_recording(output: bytes, text: str) -> PySpyOutput:
    # It has millions of indexes. Equal ones then share one object.
    document = json.loads(output, parse_int=cache(int))
    frames = [StackFrame(f["name"], f["file"] or "", f["line"] or 0) for f in document["shared"]["frames"]]
    threads = []
    for profile in document["profiles"]:
        title = _THREAD_TITLE.fullmatch(profile["name"])
        if not title:
            raise ValueError(f"unexpected thread title {profile['name']!r}")
        threads.append(SampledThread(int(title[1], 0), title[2], profile["samples"]))
    errors = _ERRORS.search(text)
    return PySpyOutput(frames, threads, int(errors[1]) if errors else 0)
