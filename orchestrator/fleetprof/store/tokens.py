"""Named tokens. Only their hashes are stored; they are long and random, so a fast hash is enough."""

from datetime import UTC, datetime

from fleetprof.model.tokens import NewToken, TokenInfo, TokenRequest
from fleetprof.runtime.credentials import digest, new_secret
from fleetprof.store import keys
from fleetprof.store.connection import Repository


class Tokens(Repository):
    async def create(self, request: TokenRequest) -> NewToken | None:
        """Returns None if the name is taken."""
        token = new_secret()
        info = TokenInfo(**request.model_dump(), created_at=datetime.now(UTC))
        created = await self._database.run(
            "create_token", name=info.name, digest=digest(token), info=info.model_dump_json()
        )
        return NewToken(**info.model_dump(), token=token) if created else None

    async def find(self, token_digest: str) -> TokenInfo | None:
        found = await self._database.command("HGET", keys.TOKENS, token_digest)
        return TokenInfo.model_validate_json(found) if found else None

    async def all(self) -> list[TokenInfo]:
        found = await self._database.command("HVALS", keys.TOKENS)
        return sorted(map(TokenInfo.model_validate_json, found), key=lambda info: info.name)

    async def revoke(self, name: str) -> bool:
        return bool(await self._database.run("revoke_token", name=name))
