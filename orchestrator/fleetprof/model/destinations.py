"""Destinations, to which rules and recorders send their answers, and the message that they get."""

import base64
from contextlib import suppress
from datetime import datetime
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, StringConstraints, model_validator

from fleetprof.common.errors import Notice, Problem
from fleetprof.model.base import Request, RuleName
from fleetprof.model.summary import Finding
from fleetprof.model.triggers import TriggerInfo

MAX_DESTINATIONS = 50
MAX_NOTIFIED = 5
SECRET_PREFIX = "whsec_"

DestinationFormat = Literal["webhook", "slack"]
DEFAULT_FORMAT: DestinationFormat = "webhook"
FORMAT_BY_HOST: dict[str, DestinationFormat] = {"hooks.slack.com": "slack"}
Notify = Annotated[
    list[RuleName],
    Field(
        default_factory=list, max_length=MAX_NOTIFIED, description="The destinations that get each answer."
    ),
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
    AfterValidator(lambda names: sorted(set(names))),
]


def _is_url(url: str) -> str:
    with suppress(ValueError):
        parts = urlsplit(url := url.strip())
        is_one_word = url.isprintable() and " " not in url
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and is_one_word:
            return url
    raise ValueError("should look like https://HOST/PATH")


def signing_key(secret: str) -> bytes:
    return base64.b64decode(secret.removeprefix(SECRET_PREFIX), validate=True)


def _is_secret(secret: str) -> str:
    with suppress(ValueError):
        if 24 <= len(signing_key(secret := secret.strip())) <= 64:
            return secret
    raise ValueError(f"should be {SECRET_PREFIX} and the base64 of 24 to 64 random bytes")


_Url = Annotated[str, StringConstraints(max_length=2048), AfterValidator(_is_url)]


class DestinationSpec(Request):
    name: RuleName
    url: _Url = Field(repr=False)
    format: DestinationFormat = Field(DEFAULT_FORMAT, description="Default: `slack` for hooks.slack.com.")
    secret: Annotated[str, AfterValidator(_is_secret)] | None = Field(
        None, repr=False, description="Signs a webhook's messages. Default: the earlier one, or a new one."
    )

    @model_validator(mode="after")
    def _fits_its_format(self) -> Self:
        if "format" not in self.model_fields_set:
            self.format = FORMAT_BY_HOST.get(urlsplit(self.url).hostname or "", DEFAULT_FORMAT)
        if self.secret and self.format != "webhook":
            raise ValueError("only the format `webhook` takes a `secret`")
        return self


class DestinationChange(Request):
    """What is left out stays as it is."""

    url: _Url | None = Field(None, repr=False)
    format: DestinationFormat | None = None


class DestinationState(BaseModel):
    waiting: int = 0
    delivered_at: datetime | None = None
    # Why the last attempt failed, or a message was given up lately.
    problem: Problem | None = None


class Destination(BaseModel):
    name: str
    format: str
    # The rest of the URL is a secret.
    host: str
    updated_at: datetime
    updated_by: str
    state: DestinationState


class NewDestination(Destination):
    """The reply to adding a destination, which is the only time that a generated secret is shown."""

    secret: str | None = None


class Answer(BaseModel):
    """Its text can come from a target or an alert."""

    headline: str
    # A few further lines of the answer.
    details: list[str] = []
    url: str = ""
    rule: str | None = None
    recorder: str | None = None
    profiling_id: str | None = None
    batch_id: str | None = None
    kind: str | None = None
    status: str | None = None
    # The processes, in words.
    target: str = ""
    trigger: TriggerInfo | None = None
    findings: list[Finding] = []
    warnings: list[Notice] = []
    error: Problem | None = None


class Message(BaseModel):
    """The body of a webhook. It is also stored data."""

    type: Literal["capture.finished", "capture.failed", "destination.test"]
    timestamp: datetime
    data: Answer
