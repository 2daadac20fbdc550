"""`/session`: signing a browser in and out."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

from fastapi import APIRouter
from pydantic import BaseModel, Field
from starlette.responses import Response

from fleetprof.api.auth.sessions import KEY_HEADER, SESSION_SECONDS, cookie_place
from fleetprof.api.routes.context import Asking, Reader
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
    key: str = Field(description=f"Changes need it as `{KEY_HEADER}`, beside the cookie.")
    expires_at: datetime


@router.post("/links", status_code=201)
async def create_sign_in_link(asking: Reader, request: LinkRequest | None = None) -> SignInLink:
    """A link that signs one browser in as this token, once."""
    seconds = (request or LinkRequest.model_construct()).duration
    code = await asking.services.sessions.new_link(asking.caller, seconds)
    # Browsers send a fragment to no server, so it reaches no log, no Referer and no chat's preview.
    return SignInLink(url=f"{asking.site}/#sign-in={code}", expires_at=_after(seconds))


@router.post("", status_code=201, response_model=NewSession)
async def sign_in(asking: Reader) -> Response:
    """Sets the session's cookie. It takes a token, or a link's code as `Authorization: Link CODE`."""
    cookie, key = await asking.services.sessions.begin(asking.request, asking.caller)
    await asking.services.audit.add(asking.caller.name, "sign_in", asking.caller.name)
    reply = json_response(NewSession(key=key, expires_at=_after(SESSION_SECONDS)), 201)
    return _with_cookie(reply, asking, cookie, SESSION_SECONDS)


@router.delete("", status_code=204)
async def sign_out(asking: Reader) -> Response:
    """Ends the session, on every API."""
    await asking.services.sessions.end(asking.request)
    return _with_cookie(Response(status_code=204), asking, "", 0)


def _with_cookie(reply: Response, asking: Asking, value: str, seconds: int) -> Response:
    place = cookie_place(asking.request)
    # With no path it gets this route's folder, /api/v1, under whatever prefix a proxy adds.
    reply.set_cookie(
        place.name, value, max_age=seconds, path=None, secure=place.secure, httponly=True, samesite="strict"
    )
    return reply


def _after(seconds: float) -> datetime:
    return datetime.now(UTC) + timedelta(seconds=seconds)
