"""The exceptions. An error gets its code, detail and remedy where it happens, and keeps them to the user."""

from dataclasses import dataclass

from fleetprof.common.compat import Self, StrEnum


class BaseErrorCode(StrEnum):
    """The columns of the table of errors, which is `fleetprof.model.codes.ErrorCode`."""

    http_status: int | None
    default_remedy: str

    def __new__(cls, code: str, http_status: int | None = None, default_remedy: str = "") -> Self:
        member = str.__new__(cls, code)
        member._value_, member.http_status, member.default_remedy = code, http_status, default_remedy
        return member


@dataclass(kw_only=True)
class Notice:
    """A warning about a result's accuracy or coverage."""

    code: str
    detail: str


@dataclass(kw_only=True)
class Problem:
    """Why something failed and what to do about it."""

    code: str
    detail: str
    remedy: str = ""

    def as_notice(self) -> Notice:
        return Notice(code=self.code, detail=f"{self.detail} {self.remedy}".rstrip())


class FleetprofError(Exception):
    """The base of every error that fleetprof raises."""

    def __init__(self, code: str, detail: str, remedy: str = "") -> None:
        if isinstance(code, BaseErrorCode):
            remedy = remedy or code.default_remedy
            code = code.value
        super().__init__(code, detail, remedy)
        self.code = code
        self.detail = detail
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.code}: {self.detail} {self.remedy}".rstrip()

    @property
    def problem(self) -> Problem:
        return Problem(code=self.code, detail=self.detail, remedy=self.remedy)


class RequestRefused(FleetprofError):
    """The request is wrong, or names something that doesn't exist. Sending it again won't help."""


class AccessDenied(FleetprofError):
    """The token is missing or unknown, or its role doesn't allow this."""


class ServiceUnavailable(FleetprofError):
    """The service couldn't be reached, or couldn't take the request, even after retries."""


class ProfilingFailed(FleetprofError):
    """The capture ended without a result."""


class WaitTimeout(FleetprofError, TimeoutError):
    """The wait timed out. The capture continues, and you can wait for it again."""
