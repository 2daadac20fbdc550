"""Runs the user's own tools for a short answer, such as a list of pods."""

import json
import os
import shutil
import subprocess
from typing import Any

from fleetprof.client.errors import invalid_request
from fleetprof.common.errors import ProfilingFailed
from fleetprof.common.text import shorten
from fleetprof.model.codes import ErrorCode

_TIMEOUT_SECONDS = 60


def require_tool(program: str, flag: str) -> None:
    if not shutil.which(program):
        raise ProfilingFailed(ErrorCode.TOOL_MISSING, f"{flag} needs `{program}`, which is not on PATH.")


def can_prompt() -> bool:
    """ssh asks on the controlling terminal, or else through a program of the user's."""
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return "SSH_ASKPASS" in os.environ
    return True


def output_of(argv: list[str], remedy: str) -> bytes:
    try:
        done = subprocess.run(argv, capture_output=True, stdin=subprocess.DEVNULL, timeout=_TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired:
        detail = f"`{argv[0]}` didn't answer within {_TIMEOUT_SECONDS} s."
        raise ProfilingFailed(ErrorCode.HOST_UNREACHABLE, detail, remedy) from None
    if done.returncode:
        said = last_words(done.stderr) or f"status {done.returncode}"
        raise ProfilingFailed(ErrorCode.HOST_UNREACHABLE, f"`{argv[0]}` failed: {said}.", remedy)
    return done.stdout


def json_of(argv: list[str], remedy: str) -> Any:
    try:
        return json.loads(output_of(argv, remedy))
    except ValueError:
        raise ProfilingFailed(ErrorCode.HOST_UNREACHABLE, f"`{argv[0]}` printed no JSON.", remedy) from None


def last_words(stderr: bytes) -> str:
    """The last line that says more than an exit status."""
    lines = [line.strip() for line in stderr.decode(errors="replace").splitlines()]
    said = [line for line in lines if line and "with exit code" not in line]
    return shorten("".join(said[-1:]), 400).rstrip(".")


def not_a_name(flag: str, given: str, what: str) -> Exception:
    return invalid_request(f"{flag}: {shorten(given, 80)!r} is not {what}.", "Check its spelling.")
