"""Browser sessions and sign-in links. As with tokens, only the hashes of their secrets are stored."""

import math
from collections.abc import Sequence

from pydantic import BaseModel

from fleetprof.runtime.credentials import digest
from fleetprof.store import keys
from fleetprof.store.connection import Repository

KEPT_PER_TOKEN = 1000


class Grant(BaseModel):
    """The right to act as a token, until that token is revoked. This is stored data."""

    token_digest: str
    # Sessions only: the hash of the session key, which a request needs in order to change anything.
    key_digest: str = ""


class Grants(Repository):
    async def add_link(self, code: str, grant: Grant, seconds: float) -> None:
        await self._add(keys.SIGN_IN_LINK, code, grant, seconds)

    async def take_link(self, code: str) -> Grant | None:
        found = await self._database.command("GETDEL", keys.SIGN_IN_LINK + digest(code))
        return Grant.model_validate_json(found) if found else None

    async def add_session(self, cookie: str, grant: Grant, seconds: float) -> None:
        await self._add(keys.SESSION, cookie, grant, seconds)

    async def sessions(self, cookies: Sequence[str]) -> dict[str, Grant]:
        """Takes one or more cookies, and returns the grant of each that belongs to a live session."""
        found = await self._database.command("MGET", *(keys.SESSION + digest(each) for each in cookies))
        return {
            cookie: Grant.model_validate_json(grant)
            for cookie, grant in zip(cookies, found, strict=True)
            if grant
        }

    async def end_session(self, cookie: str) -> None:
        await self._database.command("DEL", keys.SESSION + digest(cookie))

    async def _add(self, prefix: str, secret: str, grant: Grant, seconds: float) -> None:
        await self._database.run(
            "grant",
            key=prefix + digest(secret),
            value=grant.model_dump_json(),
            milliseconds=math.ceil(seconds * 1000),
            list=f"{prefix}of:{grant.token_digest}",
            keep=KEPT_PER_TOKEN,
        )
