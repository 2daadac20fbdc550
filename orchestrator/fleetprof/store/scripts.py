"""The store's Lua script, and the translation of Redis's errors into ours."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from typing import Any

import redis
import redis.asyncio.sentinel

from fleetprof.common import tls
from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode
from fleetprof.model.nodes import SILENT_AFTER_SECONDS
from fleetprof.profile.result import newer_format
from fleetprof.store import keys

# Each file uses only the ones before it.
_FILES = (
    "base rq lifecycle finalization nodes tokens sessions api batches worker health rules alerts recorders "
    "destinations"
)
_FREE_SPACE = "Delete or unpin results that you no longer need"
_ACL_REMEDY = "Give its user all commands but @admin, on the keys and channels fleetprof:* and rq:*."
_CAPTURES_OFF = "An operator has switched new captures off. Results can still be read."
# By the reason that Lua passes to `refuse`: the code, the detail, and a remedy unless the code has a default.
_REFUSALS: dict[str, tuple[str, ...]] = {
    "idempotency_conflict": (
        ErrorCode.IDEMPOTENCY_CONFLICT,
        "This Idempotency-Key was used in the last day for a different request.",
    ),
    "replay_deleted": (
        ErrorCode.NOT_FOUND,
        "This Idempotency-Key created {}, which has since been deleted.",
        "Use a new key to capture again.",
    ),
    "captures_off": (
        ErrorCode.CAPTURES_DISABLED,
        _CAPTURES_OFF,
        "An admin turns them on with `fleetprof captures on`.",
    ),
    "started_without_captures": (
        ErrorCode.CAPTURES_DISABLED,
        _CAPTURES_OFF,
        "To turn them on, restart the API without --disable-captures (FLEETPROF_DISABLE_CAPTURES).",
    ),
    "queue_full": (
        ErrorCode.OVERLOADED,
        "The queue has no room for this request. Its limit is {} captures.",
        "Try again later, and check that workers are running.",
    ),
    "store_full": (
        ErrorCode.OVERLOADED,
        "Stored results are over their budget, and all of them are pinned or in unfinished batches.",
        f"{_FREE_SPACE}, or raise --store-budget-bytes.",
    ),
}
_CHECK_ROLE = "After a failover this passes. If it stays, point --redis-url at the primary or its Sentinels."
_COMMANDS = (
    "Use Redis 6.2 or later, or Valkey, with no command renamed. A Sentinel needs a redis+sentinel:// URL."
)
_NOT_A_CLUSTER = ("Redis is a cluster.", "Give fleetprof one primary, with or without Sentinel.")
# Redis's own refusals: a pattern, the detail and the remedy. Redis 6.2 wraps a refusal inside a script in
# other text, so each pattern may match anywhere.
_REDIS_REFUSALS = (
    (r"\bREADONLY ", "Redis is a replica, so it refuses writes.", _CHECK_ROLE),
    (r"\b(MASTERDOWN|UNBLOCKED) ", "Redis is a replica that has no link to a primary.", _CHECK_ROLE),
    (
        r"\bNOREPLICAS ",
        "Redis refuses writes, because it has fewer replicas than `min-replicas-to-write`.",
        "Start its replicas, or lower that setting.",
    ),
    (
        r"\bMISCONF .*No space left",
        "Redis refuses writes, because its disk is full.",
        "Free some space there, or enlarge the volume. Redis then recovers by itself.",
    ),
    (
        r"\bMISCONF ",
        "Redis refuses writes, because it can't save to its disk.",
        "Check that the disk has space and is writable. Redis's log has the error.",
    ),
    (r"\bLOADING ", "Redis is loading its data.", "Try again shortly."),
    (r"\bNOSCRIPT ", "Redis restarted or failed over during the request.", "Try again."),
    (
        r"\bBUSY ",
        "Redis is busy with a long script.",
        "Try again shortly. If it stays, end the script with SCRIPT KILL.",
    ),
    (r"max number of clients", "Redis has reached its `maxclients`.", "Raise it, or close other clients."),
    (
        r"\bNOPERM |can't (run this command|access at least one|publish)|ACL failure in script",
        "Redis's ACL forbids what fleetprof needs.",
        _ACL_REMEDY,
    ),
    (r"unknown command|Unknown Redis command", "Redis lacks a command that fleetprof needs.", _COMMANDS),
    (r"\b(MOVED|ASK|CLUSTERDOWN|CROSSSLOT|TRYAGAIN) |non local key|cluster mode", *_NOT_A_CLUSTER),
    (r"DB index is out of range", "Redis has no database with that number.", "Correct --redis-url."),
)
_NO_PRIMARY = (redis.sentinel.MasterNotFoundError, redis.asyncio.sentinel.MasterNotFoundError)


def _source() -> str:
    constants = {name: value for name, value in vars(keys).items() if name.isupper()}
    constants["SILENT_AFTER_SECONDS"] = SILENT_AFTER_SECONDS
    table = ", ".join(f"{name} = {json.dumps(value)}" for name, value in constants.items())
    parts = [(files("fleetprof.store") / "lua" / f"{name}.lua").read_text() for name in _FILES.split()]
    run = ["local reply = op[ARGV[1]](cjson.decode(ARGV[2]))", "rq.compact_queues()", "return reply"]
    return "\n".join([f"local K, op = {{{table}}}, {{}}", *parts, *run])


SOURCE = _source()


def arguments(operation: str, request: dict[str, Any], *blobs: bytes) -> list[str | bytes]:
    # Lua treats a JSON null as true, so None values are left out.
    present = {name: value for name, value in request.items() if value is not None}
    return [operation, json.dumps(present, separators=(",", ":")), *blobs]


@contextmanager
def translated_errors() -> Iterator[None]:
    """Turns redis-py's exceptions into FleetprofErrors, except for those that show a bug of ours."""
    try:
        yield
    except (redis.RedisError, OSError) as error:
        if translated := _our_refusal(error) or _failure(error):
            raise translated from error
        raise


def is_from_replica(error: Exception) -> bool:
    return bool(re.search(r"\b(READONLY|MASTERDOWN) ", _whole_text(error)))


def _whole_text(error: Exception) -> str:
    # redis-py removes the codes that it has a class for.
    return f"{getattr(error, 'status_code', None) or ''} {error}"


def _our_refusal(error: Exception) -> FleetprofError | None:
    found = re.search(r"FLEETPROF (\w+) (\S*)", str(error))
    if not (found and isinstance(error, redis.ResponseError)):
        return None
    reason, subject = found.groups()
    if reason == "newer_format":
        return newer_format("store", int(subject), keys.FORMAT_VERSION)
    code, detail, *remedy = _REFUSALS[reason]
    return FleetprofError(code, detail.format(subject), *remedy)


def _failure(error: Exception) -> FleetprofError | None:
    text = _whole_text(error)
    if isinstance(error, _NO_PRIMARY):
        return _no_primary(text)
    if isinstance(error, redis.AuthenticationError):
        return _unavailable("Redis refused the password.", "Correct --redis-url.")
    if isinstance(error, redis.OutOfMemoryError) or "OOM command not allowed" in text:
        detail = "Redis has reached its `maxmemory`."
        return FleetprofError(ErrorCode.OVERLOADED, detail, f"{_FREE_SPACE}, or raise it.")
    for pattern, detail, remedy in _REDIS_REFUSALS:
        if re.search(pattern, text):
            return _unavailable(detail, remedy)
    if isinstance(error, redis.InvalidResponse):
        return _unavailable("The server at --redis-url is not Redis.", "Correct its port and its scheme.")
    if not isinstance(error, redis.ConnectionError | redis.TimeoutError | OSError):
        return None
    if tls_problem := tls.explain(error, "Redis", "`?ssl_ca_certs=` in --redis-url"):
        return _unavailable(*tls_problem)
    return _unavailable("Redis can't be reached.", "Try again shortly, and check that it runs.")


def _no_primary(text: str) -> FleetprofError:
    """`text` lists the error of each Sentinel that didn't answer."""
    if "AuthenticationError" in text:
        return _unavailable(
            "A Sentinel refused the password.", "Correct `?sentinel_password=` in --redis-url."
        )
    if "CERTIFICATE_VERIFY_FAILED" in text:
        remedy = "Set `?ssl_ca_certs=` in --redis-url, and use names that the certificates hold."
        return _unavailable("The certificate of a Sentinel can't be trusted.", remedy)
    return _unavailable(
        "No Sentinel names a working primary.",
        "During a failover this passes. If it stays, check the Sentinels, and the name in --redis-url.",
    )


def _unavailable(detail: str, remedy: str) -> FleetprofError:
    return FleetprofError(ErrorCode.STORE_UNAVAILABLE, detail, remedy)
