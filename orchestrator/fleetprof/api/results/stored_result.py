"""Opening a record's result, or saying why it has none."""

from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode
from fleetprof.profile.result import MAX_UNPACKED_BYTES, Result
from fleetprof.store.stored_record import Stored


def open_result(record: Stored, packed: bytes) -> Result:
    # The limit as it was then, so that lowering it doesn't shut what is stored.
    return Result(packed, max_unpacked_bytes=record.spec.max_unpacked_bytes or MAX_UNPACKED_BYTES)


def why_no_result(record: Stored) -> FleetprofError:
    if not record.is_final:
        remedy = "Wait for it: GET its record with `?wait=30`, or run `fleetprof show ID`."
        return FleetprofError(ErrorCode.NOT_READY, f"This {record.type} is still {record.status}.", remedy)
    if "evicted" in record.fields:
        return evicted()
    if error := (record.as_batch().error if record.type == "batch" else record.outcome.error):
        return FleetprofError(
            ErrorCode.NO_RESULT, f"It failed with {error.code}: {error.detail}", error.remedy
        )
    how = "was cancelled before it had a result" if record.status == "cancelled" else "has no members left"
    return FleetprofError(ErrorCode.NO_RESULT, f"It {how}.")


def evicted() -> FleetprofError:
    return FleetprofError(
        ErrorCode.RESULT_EVICTED,
        "The result was evicted to keep the store within its budget.",
        "Pin the results that you want to keep, or have the operator raise --store-budget-bytes.",
    )
