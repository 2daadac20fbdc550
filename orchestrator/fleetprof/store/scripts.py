"""The store's Lua script, and the translation of Redis's errors into ours."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from typing import Any

import redis

from fleetprof.common import tls
from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode
from fleetprof.model.nodes import SILENT_AFTER_SECONDS
from fleetprof.profile.result import newer_format
from fleetprof.store import keys

# Each file uses only the ones before it.
_FILES = "base rq lifecycle finalization nodes tokens sessions api batches worker health rules recorders"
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
    """Turns redis-py's exceptions into FleetprofErrors."""
    try:
        yield
    except redis.AuthenticationError as error:
        raise _unavailable("Redis refused the password.", "Correct --redis-url.") from error
    except redis.ResponseError as error:
        _, ours, refusal = str(error).partition("FLEETPROF ")
        if ours:
            reason, subject, *_ = [*refusal.split(" "), ""]
            if reason == "newer_format":
                raise newer_format("store", int(subject), keys.FORMAT_VERSION) from None
            code, detail, *remedy = _REFUSALS[reason]
            raise FleetprofError(code, detail.format(subject), *remedy) from None
        if isinstance(error, redis.exceptions.NoPermissionError) or "can't run this command" in str(error):
            raise _unavailable("Redis's ACL forbids what fleetprof needs.", _ACL_REMEDY) from error
        if isinstance(error, redis.OutOfMemoryError) or "OOM command not allowed" in str(error):
            detail = "Redis has reached its `maxmemory`."
            raise FleetprofError(ErrorCode.OVERLOADED, detail, f"{_FREE_SPACE}, or raise it.") from error
        if isinstance(error, redis.ReadOnlyError) or str(error).startswith(("MISCONF", "BUSY", "MASTERDOWN")):
            raise _unavailable(f"Redis can't take writes: {error}", "Check its disk and its role.") from error
        raise
    except (redis.ConnectionError, redis.TimeoutError, OSError) as error:
        if tls_problem := tls.explain(error, "Redis", "`?ssl_ca_certs=` in --redis-url"):
            raise _unavailable(*tls_problem) from error
        raise _unavailable("Redis can't be reached.", "Try again shortly, and check that it runs.") from error


def _unavailable(detail: str, remedy: str) -> FleetprofError:
    return FleetprofError(ErrorCode.STORE_UNAVAILABLE, detail, remedy)
