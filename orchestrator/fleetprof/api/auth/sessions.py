"""Browser sessions.

A session has two secrets. The cookie allows reading, so that a plain link can download a result. A change
also needs the key, which the page keeps in its origin's storage and sends as a header. No other site can send
that header. A server on another port of this host receives the cookie, but never the key.
"""

from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection

from fleetprof.api.auth.callers import Authenticator, Caller
from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode
from fleetprof.runtime.credentials import digest, new_secret
from fleetprof.store.sessions import Grant, Grants

SESSION_SECONDS = 7 * 86400
KEY_HEADER = "X-Session-Key"
_COOKIE_PREFIX = "fleetprof_session_"
# Browsers keep no more than 180 cookies for a host.
_MAX_COOKIES = 200
# Routes that create or list credentials need a token. Otherwise a session could extend its own life.
_TOKEN_ONLY = ("/tokens", "/session/links")
_SIGN_IN_AGAIN = "Run `fleetprof open` for a new sign-in link, or sign in with a token."


@dataclass(frozen=True)
class CookieSettings:
    name: str
    secure: bool


class Sessions:
    def __init__(self, authenticator: Authenticator, grants: Grants) -> None:
        self._authenticator, self._grants = authenticator, grants

    async def identify(self, request: HTTPConnection, route: str) -> Caller:
        """Identifies the caller by a token, a sign-in link or a session. `route` is a path under /api/v1."""
        authorization = request.headers.get("authorization")
        scheme, _, credential = (authorization or "").strip().partition(" ")
        signing_in = (request.scope["method"], route) == ("POST", "/session")
        if signing_in and scheme.lower() == "link":
            return await self._by_link(credential.strip())
        # Basic credentials are ignored here, because a proxy may make the browser send its own.
        by_token = scheme.lower() == "bearer" or signing_in or route.startswith(_TOKEN_ONLY)
        if by_token or not _cookies(request):
            return await self._authenticator.identify(authorization)
        return await self._by_session(request)

    async def new_link(self, caller: Caller, seconds: float) -> str:
        code = new_secret()
        await self._grants.add_link(code, Grant(token_digest=caller.token_digest), seconds)
        return code

    async def begin(self, request: HTTPConnection, caller: Caller) -> tuple[str, str]:
        """Returns a new session's cookie and key, and ends the session that it replaces."""
        cookie, key = new_secret(), new_secret()
        grant = Grant(token_digest=caller.token_digest, key_digest=digest(key))
        await self._grants.add_session(cookie, grant, SESSION_SECONDS)
        await self.end(request)
        return cookie, key

    async def end(self, request: HTTPConnection) -> None:
        if cookie := request.scope.get("session_cookie") or request.cookies.get(
            cookie_settings(request).name
        ):
            await self._grants.end_session(cookie)

    async def _by_link(self, code: str) -> Caller:
        grant = await self._grants.take_link(code)
        if grant is None:
            detail = "This sign-in link has been used, or has expired."
            raise FleetprofError(ErrorCode.UNAUTHORIZED, detail, _SIGN_IN_AGAIN)
        return await self._caller(grant)

    async def _by_session(self, request: HTTPConnection) -> Caller:
        # `none` means that the user typed the address. Other ports and subdomains count as `same-site`.
        if request.headers.get("sec-fetch-site", "none") not in ("same-origin", "none"):
            raise _cross_site("This request came from another site's page.")
        key = request.headers.get(KEY_HEADER)
        for cookie, grant in (await self._grants.sessions(_cookies(request))).items():
            if key is None and request.scope["method"] not in ("GET", "HEAD"):
                raise _cross_site(f"A session needs the {KEY_HEADER} header to change anything.")
            if key is None or digest(key) == grant.key_digest:
                request.scope["session_cookie"] = cookie
                return await self._caller(grant)
        raise FleetprofError(ErrorCode.UNAUTHORIZED, "The session has ended.", _SIGN_IN_AGAIN)

    async def _caller(self, grant: Grant) -> Caller:
        try:
            return await self._authenticator.by_digest(grant.token_digest)
        except FleetprofError as error:
            if error.code != ErrorCode.UNAUTHORIZED:
                raise
            detail = "The token behind this sign-in has been revoked."
            raise FleetprofError(ErrorCode.UNAUTHORIZED, detail, _SIGN_IN_AGAIN) from None


def cookie_settings(request: HTTPConnection) -> CookieSettings:
    """Cookies ignore ports, so the name includes the port. Behind a proxy, it comes from `Origin`."""
    try:
        origin = urlsplit(request.headers.get("origin", ""))
        address = origin if origin.hostname else urlsplit(str(request.base_url))
        secure, port = address.scheme == "https", address.port
    except ValueError:
        secure, port = request.scope["scheme"] == "https", None
    return CookieSettings(f"{_COOKIE_PREFIX}{port or (443 if secure else 80)}", secure)


def _cookies(request: HTTPConnection) -> list[str]:
    """The cookies of every fleetprof on this host, this port's first. Only Redis knows which are ours."""
    names = [name for name in request.cookies if name.startswith(_COOKIE_PREFIX)]
    if len(names) > 1:
        own = cookie_settings(request).name
        names.sort(key=lambda name: name != own)
    return [request.cookies[name] for name in names[:_MAX_COOKIES]]


def _cross_site(detail: str) -> FleetprofError:
    return FleetprofError(ErrorCode.FORBIDDEN, detail, "Use fleetprof's own pages, or send a token instead.")
