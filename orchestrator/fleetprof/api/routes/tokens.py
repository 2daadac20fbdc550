"""`/tokens` and `/audit`."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field, StringConstraints
from starlette.responses import Response

from fleetprof.api.auth.callers import FIRST_TOKENS
from fleetprof.api.routes.context import Admin
from fleetprof.api.routes.lists import ListQuery, Text, page_of, page_response
from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode
from fleetprof.model.records import Page
from fleetprof.model.tokens import AuditEntry, NewToken, TokenInfo, TokenName, TokenRequest

router = APIRouter(tags=["access"])

# How many audit entries one filtered page searches.
_SEARCHED = 5000


class AuditQuery(ListQuery):
    by: Text | None = Field(None, description="A token's name.")
    node_id: Text | None = None
    subject: Text | None = Field(None, description="An id, or the name of a token, rule or node.")
    limit: int = Field(50, ge=1, le=1000)
    cursor: Annotated[str, StringConstraints(pattern=r"^[1-9][0-9]{0,15}-[0-9]{1,15}$")] | None = None


@router.get("/tokens", response_model=Page[TokenInfo])
async def list_tokens(ctx: Admin, query: Annotated[ListQuery, Query()]) -> Response:
    """Names and limits. The tokens themselves are not stored."""
    known = [*ctx.services.authenticator.configured.values(), *await ctx.services.tokens.all()]
    return page_of(TokenInfo, known, lambda token: token.name, query)


@router.post("/tokens", status_code=201)
async def create_token(ctx: Admin, request: TokenRequest) -> NewToken:
    """The reply is the only time that the token is shown."""
    created = None if request.name in FIRST_TOKENS else await ctx.services.tokens.create(request)
    if created is None:
        raise FleetprofError(
            ErrorCode.INVALID_REQUEST,
            f"`name`: there is a token named {request.name} already.",
            "Choose another name.",
        )
    limits = [request.role, *request.kinds, *(f"{key}={value}" for key, value in request.labels.items())]
    await ctx.services.audit.add(ctx.caller.name, "create_token", request.name, " ".join(limits))
    return created


@router.delete("/tokens/{name}", status_code=204)
async def revoke_token(ctx: Admin, name: TokenName) -> None:
    """It stops working at once on this API, and within a second on the others."""
    if name in FIRST_TOKENS:
        remedy = f"Change FLEETPROF_{FIRST_TOKENS[name].upper()}_TOKEN, and restart the API."
        raise FleetprofError(
            ErrorCode.INVALID_REQUEST, f"The token {name} comes from the API's settings.", remedy
        )
    if not await ctx.services.tokens.revoke(name):
        raise FleetprofError(
            ErrorCode.NOT_FOUND, f"No token is named {name}.", "`fleetprof tokens list` shows them."
        )
    ctx.services.authenticator.clear_cache()
    await ctx.services.audit.add(ctx.caller.name, "revoke_token", name)


@router.get("/audit", response_model=Page[AuditEntry])
async def audit(ctx: Admin, query: Annotated[AuditQuery, Query()]) -> Response:
    """Who profiled what, and who changed access. Newest first."""
    wanted = query.model_dump(include={"by", "node_id", "subject"}, exclude_none=True)
    window = _SEARCHED if wanted else query.limit + 1
    read = await ctx.services.audit.read(query.cursor, window)
    found = [(at, entry) for at, entry in read if all(getattr(entry, k) == v for k, v in wanted.items())]
    cursor = read[-1][0] if len(read) == window else None
    if len(found) > query.limit:
        cursor = found[query.limit - 1][0]
    return page_response(AuditEntry, [entry for _, entry in found[: query.limit]], query, cursor)
