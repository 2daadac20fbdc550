"""The RQ job of a capture. It is JSON, and never makes a worker import or call anything."""

from functools import cache
from typing import Any, NoReturn

from redis import Redis
from rq.exceptions import DeserializationError
from rq.job import Job, JobStatus
from rq.queue import Queue
from rq.serializers import JSONSerializer
from rq.utils import now, utcformat

from fleetprof.store import keys

# The function name in every job. It is only compared, never imported.
CAPTURE = "fleetprof.capture"

# RQ needs a connection object to build a job, but sends nothing on it.
_NOT_CONNECTED = Redis()
_ANY_ID = "ANY-ID"


class CaptureJob(Job):
    """Stock RQ imports and calls whatever a job names, as function or callback. This class doesn't."""

    success_callback = failure_callback = stopped_callback = None

    def __init__(
        self, id: str | None = None, connection: Redis | None = None, serializer: Any = None
    ) -> None:
        super().__init__(id, connection, JSONSerializer)

    @property
    def func(self) -> NoReturn:
        raise DeserializationError("fleetprof's jobs are run only by fleetprof-worker")

    def restore(self, raw_data: Any) -> None:
        super().restore(raw_data)
        self.webhooks = []


class CaptureQueue(Queue):
    """For RQ's own tools: `rq info --queue-class fleetprof.store.jobs.CaptureQueue`."""

    job_class = CaptureJob

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{**kwargs, "job_class": CaptureJob, "serializer": JSONSerializer})


@cache
def _template(queue: str) -> dict[str, str]:
    """The hash of a queued job, as RQ builds it. Cached, because building one is slow."""
    job = CaptureJob.create(
        CAPTURE,
        args=(_ANY_ID,),
        id=_ANY_ID,
        origin=queue,
        status=JobStatus.QUEUED,
        description="capture",
        connection=_NOT_CONNECTED,
    )
    # RQ also reads uncompressed data, which keeps the hash all text.
    fields = {**job.to_dict(), "data": job.data.decode(), "status": JobStatus.QUEUED.value}
    return {name: str(value) for name, value in fields.items() if value}


def _data(profiling_id: str) -> str:
    return _template(keys.SINGLE_QUEUE)["data"].replace(_ANY_ID, profiling_id)


def job_fields(profiling_id: str, queue: str) -> list[str]:
    """The hash of a queued job, flattened, for the script that writes it together with its record."""
    time = utcformat(now())
    fields = {**_template(queue), "data": _data(profiling_id), "created_at": time, "enqueued_at": time}
    return [part for pair in fields.items() for part in pair]


def is_capture(profiling_id: str, raw_data: dict[bytes, bytes]) -> bool:
    """Whether a stored job is the capture with this id. A job that is unchanged needs no parsing."""
    if raw_data.get(b"data") == _data(profiling_id).encode():
        return True
    job = CaptureJob(profiling_id, _NOT_CONNECTED)
    try:
        job.restore(raw_data)
        return (job.func_name, job.instance, list(job.args), job.kwargs) == (CAPTURE, None, [job.id], {})
    except Exception:
        # RQ raises many types of exception for fields that it didn't write.
        return False
