"""The column names and the value rules that every format of targets file shares."""

import ipaddress
import json
import re
import unicodedata
from typing import NamedTuple

from fleetprof.client.errors import invalid_request
from fleetprof.common.errors import RequestRefused
from fleetprof.common.text import printable, shorten
from fleetprof.model.requests import Target

SPLIT_IT = "Split it, or use a selector."
_FORMATS_HINT = (
    "Give CSV with the columns node_id (or ip) and pid, JSON, JSON Lines, or a node:pid on each line."
)

# Compared without case, spaces or punctuation. If a file has several names for a field, the first one wins.
_NAMES = {
    "node_id": ("nodeid", "node", "nodename", "hostname", "host"),
    "ip": ("ip", "ipaddress", "nodeip", "ipaddr"),
    "pid": ("pid", "processid"),
}
_MAX_PID = 2**31 - 1
_NODE = re.compile(r"[A-Za-z0-9:][A-Za-z0-9._:%-]{0,252}")
# A spreadsheet may group digits, or show a whole number with decimals. No pid has a fraction, so 4.242 can
# only be grouped. 4.000 could be either, and is refused.
_PLAIN = re.compile(r"\+?([0-9]{1,12})(?:[.,]0{1,2})?")
_GROUPED = re.compile(r"([1-9][0-9]{0,2}(?:([,. '\u2019])[0-9]{3})(?:\2[0-9]{3}){0,2})(?:[.,]0{1,2})?")
_AMBIGUOUS = re.compile(r"[0-9]{1,3}\.000")
_EXPONENT = re.compile(r"([1-9])[.,]?([0-9]*)[eE]\+?([0-9]{1,2})")
_TOTALS = ("total", "totals", "sum", "grand total", "count")
_BLANKS = ("", "null", "none", "n/a", "#n/a", "nan", "-")


class Entry(NamedTuple):
    """One row or object, not yet checked. The field `node` is an id or an address; `problem` is an error."""

    line: int
    fields: dict[str, object]


def bad_input(line: int | None, detail: str, remedy: str = _FORMATS_HINT) -> RequestRefused:
    return invalid_request(detail if line is None else f"line {line}: {detail}", remedy)


def quoted(value: object) -> str:
    return f"'{shorten(printable(value), 60)}'" if isinstance(value, str) else shorten(json.dumps(value), 60)


def clean(text: str) -> str:
    """Removes what spreadsheets and chat programs add: special spaces, `="…"`, a leading apostrophe."""
    if not text.isascii():
        text = "".join(c for c in unicodedata.normalize("NFKC", text) if unicodedata.category(c) != "Cf")
    return text.strip().removeprefix("=").strip("\"'`\u201c\u201d\u2018\u2019").strip()


def columns_of(names: list[str]) -> dict[str, list[int]]:
    """The position of each field among the column names. A repeated name gives several positions."""
    plain = [re.sub(r"[\W_]", "", clean(name)).lower() for name in names]
    columns = {}
    for field, known in _NAMES.items():
        if best := next((name for name in known if name in plain), None):
            columns[field] = [position for position, name in enumerate(plain) if name == best]
    return columns


def split_pair(text: str) -> dict[str, object] | None:
    """`node:pid`. It splits at the last colon, since an IPv6 address has colons too."""
    node, colon, pid = clean(text).rpartition(":")
    return {"node": node.strip().removeprefix("[").removesuffix("]"), "pid": pid} if colon else None


def target_of(entry: Entry) -> Target:
    line, fields = entry
    if "problem" in fields:
        raise bad_input(line, str(fields["problem"]))
    pid = _pid(line, fields.get("pid"))
    for field in ("node_id", "ip", "node"):
        value = fields.get(field)
        if value is None or (isinstance(value, str) and clean(value).lower() in _BLANKS):
            continue
        if type(value) not in (str, int) or not _NODE.fullmatch(name := clean(str(value))):
            remedy = "Give a node id as `fleetprof nodes` shows it, or the node's IP address."
            raise bad_input(line, f"{quoted(value)} is not a node id or an IP address.", remedy)
        by_ip = field == "ip" or (field == "node" and _is_address(name))
        return Target(ip=name, pid=pid) if by_ip else Target(node_id=name, pid=pid)
    raise bad_input(line, f"pid {pid} has no node_id or ip.", "Name the node of every target.")


def is_total(entry: Entry, others: list[Target]) -> bool:
    """Whether a last row is a spreadsheet's sum or count of the others, and not a node of that name."""
    names = (
        clean(str(entry.fields.get(field, ""))).lower().rstrip(":") for field in ("node_id", "ip", "node")
    )
    if not any(name in _TOTALS for name in names):
        return False
    digits = re.sub(r"\D", "", str(entry.fields.get("pid", "")))
    return digits in ("", str(len(others)), str(sum(target.pid or 0 for target in others)))


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


def _pid(line: int, value: object) -> int:
    remedy = "A pid is a whole number from 1, as `fleetprof ps` shows it."
    text = clean(str(value))
    if text.lower() in _BLANKS:
        raise bad_input(line, "the pid is missing.", remedy)
    if _AMBIGUOUS.fullmatch(text):
        raise bad_input(
            line, f"the pid {quoted(value)} can be read in two ways.", "Write it in digits alone."
        )
    if exponent := _EXPONENT.fullmatch(text):
        digits, length = exponent[1] + exponent[2], int(exponent[3]) + 1
        if len(digits) < length:
            raise bad_input(line, f"the pid {quoted(value)} may have been rounded.", "Write it in full.")
        text = text if digits[length:].strip("0") else digits[:length]
    found = _PLAIN.fullmatch(text) or (_GROUPED.fullmatch(text) if isinstance(value, str) else None)
    pid = int(re.sub(r"\D", "", found[1])) if found else 0
    if not 1 <= pid <= _MAX_PID:
        raise bad_input(line, f"{quoted(value)} is not a pid.", remedy)
    return pid
