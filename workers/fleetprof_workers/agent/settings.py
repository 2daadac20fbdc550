"""The agent's settings."""

import json
import os
import socket
from dataclasses import fields
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, TypeAdapter, field_validator, model_validator

from fleetprof.client.config import data_dir
from fleetprof.common.network import is_loopback
from fleetprof.model.base import Labels, NodeId
from fleetprof.model.kinds import KINDS, Kind, Permission
from fleetprof.model.nodes import Host, Secret
from fleetprof.runtime.settings import CaFile, ListenerSettings, read_secret, split_list
from fleetprof_workers.probe.kinds.memory.folders import default_memray_dir
from fleetprof_workers.probe.settings import ProbeSettings, default_cpu_budget

Repeatable = BeforeValidator(split_list)


class AgentSettings(ListenerSettings):
    """The node agent: registers with the API, and profiles this node's processes."""

    url: str = Field("", description="The API's address.")
    token: str = Field("", description="A token with the role `agent`.", repr=False)
    token_file: Path | None = Field(None, description="A file that holds that token.")
    join: Path | None = Field(
        None, description="A client.json from `fleetprof up`, for the URL and the token."
    )
    ca_file: CaFile | None = Field(None, description="PEM certificates to verify the API with.")
    node_id: NodeId = Field(default_factory=socket.gethostname, description="Defaults to the host name.")
    label: Annotated[list[str], Repeatable] = Field([], description="KEY=VALUE, a label of this node.")
    port: int = Field(0, ge=0, le=65535, description="The gRPC port; 0 picks a free one.")
    advertise: Host | None = Field(None, description="The host that workers should dial.")
    host_address: Host | None = Field(None, description="The node's own address, if the agent's is another.")
    kubernetes: bool = Field(False, description="Read the labels and owners of this node's pods.")
    secret_file: Path | None = Field(None, description="Holds the secret that callers present; else random.")

    allow_memory: bool = Field(False, description="Allow kind `memory`, which injects code into the target.")
    allow_locals: bool = Field(False, description="Allow dumps to show the values of local variables.")
    allow_source: bool = Field(False, description="Allow profiles to show the source text of sampled lines.")
    allow_recording: bool = Field(False, description="Allow recorders, which sample processes all the time.")
    allow_kind: Annotated[list[Kind], Repeatable] = Field([], description="Allow only these kinds.")
    allow_user: Annotated[list[str], Repeatable] = Field([], description="Profile only these users or uids.")
    allow_command: Annotated[list[str], Repeatable] = Field(
        [], description="Profile only command lines that match one of these globs."
    )
    deny_command: Annotated[list[str], Repeatable] = Field(
        [], description="Never profile command lines that match this glob."
    )
    max_captures: int = Field(
        ProbeSettings.max_captures, ge=1, description="How many captures run at once; others wait."
    )
    max_subprocesses: int = Field(
        ProbeSettings.max_subprocesses, ge=1, description="How many processes one capture may cover."
    )
    max_duration: float = Field(
        ProbeSettings.max_duration, gt=0, description="The longest capture, in seconds."
    )
    max_rate: int = Field(ProbeSettings.max_rate, ge=1, description="The highest rate, in samples a second.")
    max_pause: float = Field(
        ProbeSettings.max_pause,
        gt=0,
        le=1,
        description="The largest share of a target's time that a request for pauses may take.",
    )
    cpu_budget: float = Field(
        default_factory=default_cpu_budget,
        gt=0,
        description="Cores that all sampling may use together. Default: a quarter of them, from 0.5 to 4.",
    )
    recording_cpu_budget: float = Field(0.05, gt=0, description="Cores that all recording may use together.")
    recording_memory_bytes: int = Field(
        40 * 2**20, ge=2**16, description="The memory that all recording may hold together."
    )
    state_dir: Path = Field(
        default_factory=lambda: data_dir() / "agent",
        description="Where recordings are kept across a restart. Default: in the data folder.",
    )
    sampler: Literal["builtin", "py-spy"] = Field(
        "builtin",
        description="`builtin` uses py-spy only for what it can't read. `py-spy` always uses py-spy.",
    )
    py_spy: str | None = Field(None, description="The py-spy program. Default: the one installed with us.")
    gdb: str = Field(ProbeSettings.gdb, description="The gdb program, which memory profiles need.")
    memray_dir: Path = Field(
        default_factory=default_memray_dir,
        description="Where fleetprof-prepare-memray keeps its builds. Default: in the data folder.",
    )
    attach_timeout: float = Field(
        ProbeSettings.attach_timeout,
        gt=0,
        description="How long a memory profile may take to enter its target, in seconds.",
    )
    read_timeout: float = Field(
        ProbeSettings.read_timeout,
        gt=0,
        description="How long reading a heap or a memory profile's file may take, in seconds.",
    )
    max_capture_bytes: int = Field(
        ProbeSettings.max_capture_bytes,
        ge=2**16,
        description="A memory profile ends early when its capture file is this large.",
    )

    @field_validator("label")
    @classmethod
    def _labels_are_pairs(cls, labels: list[str]) -> list[str]:
        for label in labels:
            if "=" not in label[1:]:
                raise ValueError(f"{label!r} is not KEY=VALUE")
        TypeAdapter(Labels).validate_python(dict(label.split("=", 1) for label in labels))
        return labels

    @model_validator(mode="after")
    def _find_the_service(self) -> Self:
        if self.join:
            joined = _read_join_file(self.join)
            self.url, self.token = joined["url"], joined["agent_token"]
        if self.token_file:
            self.token = read_secret(self.token_file)
        if not self.url or not self.token:
            raise ValueError("give --url with --token or --token-file, or else --join client.json")
        if not self.url.startswith(("http://", "https://")):
            raise ValueError(f"--url must begin with http:// or https://, not {self.url!r}")
        if not (self.token.isascii() and self.token.isprintable()):
            raise ValueError("the token holds characters that no token has")
        if self.advertise and not is_loopback(self.advertise) and is_loopback(self.host):
            raise ValueError(f"nothing would listen at {self.advertise}: give --host too")
        for kind in self.allow_kind:
            if (needed := KINDS[kind].permission) and not self.grants(needed):
                raise ValueError(f"--allow-kind {kind} needs {needed.flag} too")
        if self.allow_recording and self.sampler != "builtin":
            raise ValueError("--allow-recording needs the builtin sampler")
        if self.kubernetes and "KUBERNETES_SERVICE_HOST" not in os.environ:
            raise ValueError("--kubernetes works only in a pod")
        self.fixed_secret()
        return self

    def fixed_secret(self) -> str | None:
        if not self.secret_file:
            return None
        try:
            return TypeAdapter(Secret).validate_python(read_secret(self.secret_file))
        except ValueError as error:
            raise ValueError(f"{self.secret_file} must be a readable file with one word of ASCII") from error

    @property
    def labels(self) -> dict[str, str]:
        return dict(label.split("=", 1) for label in self.label)

    @property
    def kinds(self) -> list[str]:
        return [kind for kind in self.allow_kind or KINDS if self.grants(KINDS[kind].permission)]

    @cached_property
    def probe(self) -> ProbeSettings:
        return ProbeSettings(**{field.name: getattr(self, field.name) for field in fields(ProbeSettings)})

    def grants(self, permission: Permission | None) -> bool:
        return permission is None or bool(getattr(self, permission.setting))


def _read_join_file(path: Path) -> dict[str, Any]:
    try:
        joined = json.loads(path.read_bytes())
        return {"url": str(joined["url"]), "agent_token": str(joined["agent_token"])}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is not a client.json with `url` and `agent_token`: {error}") from error
