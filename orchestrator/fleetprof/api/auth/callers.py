"""Identifies a caller by its token, and checks what the token allows."""

import time
from dataclasses import dataclass
from typing import Any

from fleetprof.api.settings import ApiSettings
from fleetprof.common.errors import FleetprofError
from fleetprof.common.globs import has_labels
from fleetprof.common.masking.fields import mask_selector
from fleetprof.model.codes import ErrorCode
from fleetprof.model.tokens import Role, TokenInfo
from fleetprof.runtime.credentials import digest
from fleetprof.store.nodes import KnownNode
from fleetprof.store.stored_record import StoredRecord
from fleetprof.store.tokens import Tokens

# How long a revoked token may still work on the other APIs.
_CACHE_SECONDS = 1.0
_SUFFICIENT_ROLES: dict[Role, tuple[Role, ...]] = {
    "read": ("read", "profile", "admin"),
    "profile": ("profile", "admin"),
    "admin": ("admin",),
    "agent": ("agent",),
}
# The tokens that come from the settings, by name. The name `read` stays free for a stored token.
FIRST_TOKENS: dict[str, Role] = {"admin": "admin", "agent": "agent", "--read-token": "read"}


@dataclass(frozen=True)
class Caller:
    token: TokenInfo
    token_digest: str = ""

    @property
    def name(self) -> str:
        return self.token.name

    def require_role(self, role: Role) -> None:
        if self.token.role not in _SUFFICIENT_ROLES[role]:
            needed = " or ".join(_SUFFICIENT_ROLES[role])
            raise self._forbidden(f"has the role {self.token.role}, and this needs {needed}")

    def allows_kind(self, kind: str) -> bool:
        return not self.token.kinds or kind in self.token.kinds

    def require_kind(self, kind: str) -> None:
        if not self.allows_kind(kind):
            raise self._forbidden(f"is limited to kind {' or '.join(self.token.kinds)}")

    def allows_node(self, node: KnownNode) -> bool:
        return has_labels(node.labels, self.token.labels)

    def may_see_selector(self, selector: dict[str, Any]) -> bool:
        """A token limited to labels sees only what selects by the same labels, and names no node."""
        limits = self.token.labels
        return not limits or (limits.items() <= selector["labels"].items() and not selector["nodes"])

    def shown_selector(self, selector: dict[str, Any]) -> dict[str, Any]:
        """Of a rule or a recorder. Only a token that can edit it needs it as it was written."""
        return selector if self.token.role == "admin" else mask_selector(selector)

    def require_labels(self, labels: dict[str, str]) -> None:
        if not has_labels(labels, self.token.labels):
            raise self._limited_to_labels()

    def may_read(self, record: StoredRecord) -> bool:
        if not (self.token.kinds or self.token.labels):
            return True
        if not self.allows_kind(record.spec.kind):
            return False
        node_labels = (record.spec if record.type == "profile" else record.resolution).node_labels
        # A profile has the default resolution, which names no node.
        if not record.resolution.names_other_nodes and has_labels(node_labels, self.token.labels):
            return True
        # It may also read what was submitted by a token with the same or narrower label limits.
        return self.token.labels.items() <= record.spec.scope.items()

    def require_readable(self, record: StoredRecord) -> None:
        if not self.may_read(record):
            self.require_kind(record.spec.kind)
            raise self._limited_to_labels()

    def _limited_to_labels(self) -> FleetprofError:
        labels = ", ".join(f"{key}={value}" for key, value in self.token.labels.items())
        return self._forbidden(f"is limited to nodes labelled {labels}")

    def _forbidden(self, reason: str) -> FleetprofError:
        return FleetprofError(
            ErrorCode.FORBIDDEN,
            f"The token `{self.name}` {reason}.",
            "An admin can create another token with `fleetprof tokens create`.",
        )


class Authenticator:
    def __init__(self, settings: ApiSettings, tokens: Tokens) -> None:
        self._tokens = tokens
        self.configured = {
            digest(token): TokenInfo(name=name, role=role)
            for name, role in FIRST_TOKENS.items()
            if (token := getattr(settings, f"{role}_token"))
        }
        self._cache: dict[str, tuple[float, TokenInfo]] = {}

    async def identify(self, authorization: str | None) -> Caller:
        scheme, _, token = (authorization or "").strip().partition(" ")
        if scheme.lower() != "bearer" or not token.strip():
            raise unauthorized("The request has no token.")
        return await self.by_digest(digest(token.strip()))

    async def by_digest(self, token_digest: str) -> Caller:
        """The lookup is by hash, so its timing reveals nothing about the token."""
        if configured := self.configured.get(token_digest):
            return Caller(configured, token_digest)
        until, info = self._cache.get(token_digest, (0.0, None))
        if info is None or time.monotonic() > until:
            info = await self._tokens.find(token_digest)
            if info is None:
                self._cache.pop(token_digest, None)
                raise unauthorized("The token is unknown, or has been revoked.")
            self._cache[token_digest] = (time.monotonic() + _CACHE_SECONDS, info)
        return Caller(info, token_digest)

    def clear_cache(self) -> None:
        self._cache.clear()


def unauthorized(detail: str) -> FleetprofError:
    return FleetprofError(
        ErrorCode.UNAUTHORIZED,
        detail,
        "Send `Authorization: Bearer TOKEN`. The CLI and the client take it from FLEETPROF_TOKEN, "
        "or from the client.json that `fleetprof up` writes.",
    )
