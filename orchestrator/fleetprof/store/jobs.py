"""RQ's side of a capture: a JSON job that can name one function and nothing else."""

from typing import Any, NoReturn

from redis import Redis
from rq.exceptions import DeserializationError
from rq.job import Job, JobStatus
from rq.queue import Queue
from rq.serializers import JSONSerializer
from rq.utils import now

# Only the worker knows what this name means. It is never imported.
CAPTURE = "fleetprof.capture"

# RQ wants a connection to build a job, though building one sends nothing.
_NOT_CONNECTED = Redis()


class CaptureJob(Job):
    """Stock RQ imports and calls whatever a job names, as function or callback. This class doesn't."""

    def __init__(
        self, id: str | None = None, connection: Redis | None = None, serializer: Any = None
    ) -> None:
        super().__init__(id, connection, JSONSerializer)

    @property
    def func(self) -> NoReturn:
        raise DeserializationError("fleetprof's jobs are run only by fleetprof-worker")

    @property
    def success_callback(self) -> None:
        return None

    @property
    def failure_callback(self) -> None:
        return None

    @property
    def stopped_callback(self) -> None:
        return None

    def restore(self, raw_data: Any) -> None:
        super().restore(raw_data)
        self.webhooks = []

    def is_capture(self, raw_data: dict[bytes, bytes]) -> bool:
        """Reads the stored job, and says whether it is a capture of its own id."""
        try:
            self.restore(raw_data)
            return (self.func_name, self.instance, list(self.args), self.kwargs) == (
                CAPTURE,
                None,
                [self.id],
                {},
            )
        except Exception:
            # RQ raises all sorts for fields that it didn't write.
            return False


class CaptureQueue(Queue):
    """For RQ's own tools: `rq info --queue-class fleetprof.store.jobs.CaptureQueue`."""

    job_class = CaptureJob

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **{**kwargs, "job_class": CaptureJob, "serializer": JSONSerializer})


def job_fields(profiling_id: str, queue: str) -> list[str]:
    """The hash of a queued job, flattened, for the script that writes it together with its record."""
    job = CaptureJob.create(
        CAPTURE,
        args=(profiling_id,),
        id=profiling_id,
        origin=queue,
        status=JobStatus.QUEUED,
        description="capture",
        connection=_NOT_CONNECTED,
    )
    job.enqueued_at = now()
    # RQ reads the data with or without its compression, and without it the hash is all text.
    fields = {**job.to_dict(), "data": job.data.decode(), "status": JobStatus.QUEUED.value}
    return [str(part) for pair in fields.items() if pair[1] for part in pair]
