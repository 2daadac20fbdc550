"""`/session`: signing a browser in and out."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from fastapi import APIRouter
from pydantic import BaseModel, Field
from starlette.responses import Response

from fleetprof.api.auth.sessions import KEY_HEADER, SESSION_SECONDS, cookie_settings
from fleetprof.api.routes.context import Reader, RequestContext
from fleetprof.api.routes.lists import json_response
from fleetprof.model.base import Numeric, Request

router = APIRouter(prefix="/session", tags=["access"])


class LinkRequest(Request):
    duration: Annotated[float, Field(gt=0, le=3600), Numeric] = Field(
        300, description="Seconds within which it must be used."
    )


class SignInLink(BaseModel):
    url: str = Field(description="Its fragment also works at the end of any page's address.")
    expires_at: datetime


class NewSession(BaseModel):
    key: str = Field(description=f"Send it as `{KEY_HEADER}`, with the cookie, to change anything.")
    expires_at: datetime


@router.post("/links", status_code=201)
async def create_sign_in_link(ctx: Reader, request: LinkRequest | None = None) -> SignInLink:
    """A link that signs one browser in as this token, once."""
    seconds = (request or LinkRequest.model_construct()).duration
    code = await ctx.services.sessions.new_link(ctx.caller, seconds)
    # Browsers never send a fragment, so the code stays out of logs, Referer headers and chat previews.
    return SignInLink(url=f"{ctx.site}/#sign-in={code}", expires_at=_after(seconds))


@router.post("", status_code=201, response_model=NewSession)
async def sign_in(ctx: Reader) -> Response:
    """Sets the session's cookie. It takes a token, or a link's code as `Authorization: Link CODE`."""
    cookie, key = await ctx.services.sessions.begin(ctx.request, ctx.caller)
    await ctx.services.audit.add(ctx.caller.name, "sign_in", ctx.caller.name)
    reply = json_response(NewSession(key=key, expires_at=_after(SESSION_SECONDS)), 201)
    return _with_cookie(reply, ctx, cookie, SESSION_SECONDS)


@router.delete("", status_code=204)
async def sign_out(ctx: Reader) -> Response:
    """Ends the session, on every API."""
    await ctx.services.sessions.end(ctx.request)
    return _with_cookie(Response(status_code=204), ctx, "", 0)


def _with_cookie(reply: Response, ctx: RequestContext, value: str, seconds: int) -> Response:
    cookie = cookie_settings(ctx.request)
    # Without a path, the browser scopes the cookie to /api/v1, under any prefix that a proxy adds.
    reply.set_cookie(
        cookie.name, value, max_age=seconds, path=None, secure=cookie.secure, httponly=True, samesite="strict"
    )
    return reply


def _after(seconds: float) -> datetime:
    return datetime.now(UTC) + timedelta(seconds=seconds)
