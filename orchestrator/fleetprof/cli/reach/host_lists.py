"""Lists of hosts as clusters write them: `node[01-04,7],login`, or a file with a host on each line."""

import os
import re
from itertools import islice, product

from fleetprof.cli.inputs.arguments import read_input
from fleetprof.cli.inputs.decoding import decode
from fleetprof.client.errors import invalid_request
from fleetprof.common.errors import RequestRefused
from fleetprof.common.text import shorten
from fleetprof.model.codes import ErrorCode

# Each takes a process, three threads and three descriptors here.
MAX_HOSTS = 1000
_MAX_FILE_BYTES = 2**20
_RANGES = re.compile(r"\[([0-9][0-9,-]*)\]")
_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")
_ITEM = re.compile(r"(?:[^,\[]|\[[^\]]*\]?)+")
# A host can have the name of any file here, so a bare name is a file only if it is a usual one.
_FILE_NAME = re.compile(r"(hosts|nodes|(host|node|machine)file)|.*\.(txt|list|lst|hosts)")


def hosts_in(given: str) -> list[str]:
    is_path = "/" in given and not given.startswith("ssh://")
    if given.startswith("@") or is_path or (_FILE_NAME.fullmatch(given) and os.path.isfile(given)):
        return _read_file(given.removeprefix("@"))
    return expand(given)


def expand(text: str) -> list[str]:
    hosts: list[str] = []
    for item in _ITEM.findall(text):
        parts = _RANGES.split(item.strip())
        choices = [_numbers(part) if index % 2 else [part] for index, part in enumerate(parts)]
        hosts += map("".join, islice(product(*choices), MAX_HOSTS + 1))
        check_count(len(hosts))
    return hosts


def check_count(count: int) -> None:
    if count > MAX_HOSTS:
        detail = f"One command reaches at most {MAX_HOSTS:,} hosts or containers."
        raise RequestRefused(ErrorCode.TOO_LARGE, detail, "Name fewer, or run the service.")


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for each in ranges.split(","):
        found = _RANGE.fullmatch(each)
        span = range(int(found[1]), int(found[2] or found[1]) + 1) if found else range(0)
        if not (found and span):
            raise invalid_request(f"[{shorten(ranges, 60)}] is not a range.", "Write it like node[01-04,7].")
        check_count(len(numbers) + len(span))
        numbers += (str(number).zfill(len(found[1])) for number in span)
    return numbers


def _read_file(path: str) -> list[str]:
    """Only a line's first word counts, so MPI's and DeepSpeed's `node1 slots=8` will do."""
    data = read_input(os.path.expanduser(path), _MAX_FILE_BYTES)
    if len(data) > _MAX_FILE_BYTES:
        raise RequestRefused(ErrorCode.TOO_LARGE, f"{path} is larger than 1 MiB.", "Check its name.")
    lines = (line.partition("#")[0].split() for line in decode(data)[0].split("\n"))
    hosts: dict[str, None] = {}
    for word in (words[0] for words in lines if words):
        hosts |= dict.fromkeys(expand(word))
        check_count(len(hosts))
    if not hosts:
        raise invalid_request(f"{path} names no host.", "Write one on each line.")
    return list(hosts)
