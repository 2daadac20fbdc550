"""The worker's settings."""

from pydantic import Field

from fleetprof.model.nodes import Host
from fleetprof.runtime.settings import CaFile, ServiceSettings
from fleetprof.store.connection import RedisUrl


class WorkerSettings(ServiceSettings):
    """The RQ worker: sends captures to agents, thousands at a time, and stores their results."""

    redis_url: RedisUrl
    agent_ca_file: CaFile | None = Field(None, description="PEM certificates to verify agents with.")
    agent_tls_name: Host | None = Field(
        None, description="The name in every agent's certificate. Default: each agent's address."
    )
    max_in_flight: int = Field(10_000, ge=1, description="How many captures this worker holds at once.")
    lease_seconds: float = Field(12, ge=1, description="How long a dead worker's jobs wait for another.")
    unreachable_after: float = Field(
        20, gt=0, description="Seconds without an answer from an agent, after which its captures fail."
    )
