"""Opens a record's result, or explains why it has none."""

from typing import NamedTuple

from fleetprof.api.results.lanes import LARGE_BYTES
from fleetprof.common.errors import FleetprofError
from fleetprof.common.masking.fields import mask_model
from fleetprof.model.codes import ErrorCode
from fleetprof.profile.model import Profile
from fleetprof.profile.result import Result
from fleetprof.profile.size_limits import MAX_UNPACKED_BYTES
from fleetprof.rendering.sources import LoadedResult
from fleetprof.store.stored_record import StoredRecord


class PackedResult(NamedTuple):
    record: StoredRecord
    packed: bytes

    @property
    def size(self) -> int:
        return profile_bytes(self.packed)

    def load(self, labels: dict[str, str]) -> LoadedResult:
        return LoadedResult(open_profile(self.record, self.packed))


def profile_bytes(packed: bytes) -> int:
    """The profile's unpacked size, or any larger number than `LARGE_BYTES` if it is larger or unreadable."""
    try:
        return len(Result(packed, max_unpacked_bytes=LARGE_BYTES).attachment("profile") or b"")
    except FleetprofError:
        return LARGE_BYTES + 1


def open_result(record: StoredRecord, packed: bytes) -> Result:
    # Use the limit from the time of the submit, so that lowering the limit leaves old results readable.
    return Result(packed, max_unpacked_bytes=record.spec.max_unpacked_bytes or MAX_UNPACKED_BYTES)


def open_profile(record: StoredRecord, packed: bytes) -> Profile:
    profile = open_result(record, packed).profile()
    return profile if profile.masked else mask_model(profile, record.spec.node_labels)


def require_result(record: StoredRecord) -> None:
    if not record.has_result:
        raise why_no_result(record)


def why_no_result(record: StoredRecord) -> FleetprofError:
    if not record.is_final:
        remedy = "Wait for it: GET its record with `?wait=30`, or run `fleetprof show ID`."
        return FleetprofError(ErrorCode.NOT_READY, f"This {record.type} is still {record.status}.", remedy)
    if record.evicted is not None:
        return evicted()
    if error := record.error:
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
