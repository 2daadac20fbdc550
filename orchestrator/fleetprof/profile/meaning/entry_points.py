"""Recognises an application that is installed in site-packages, from how its process was started."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import islice

from fleetprof.common.errors import Notice
from fleetprof.common.source_paths import installed_module, is_application
from fleetprof.model.codes import WarningCode
from fleetprof.profile.meaning.known_frames import roles
from fleetprof.profile.model import Profile, ProfiledProcess
from fleetprof.profile.samples import StackFrame
from fleetprof.profile.stack_table import StackTable

# Programs that take the application's module as an argument.
_SERVERS = re.compile(
    r"\b(gunicorn|uvicorn|hypercorn|daphne|granian|waitress(-serve)?|uwsgi|flask|fastapi|celeryd?|dramatiq"
    r"|huey_consumer|arq|django(-admin)?)\b"
)
_MODULE_ARGUMENT = re.compile(r"(?:^|(?<=[\s=\[(]))([A-Za-z_]\w*)(?:\.\w+)*(?::[A-Za-z_]\S*)?(?=[\s\])]|$)")
_SCRIPT = re.compile(r"(.*)/bin/([^/.]+)")
_MAIN_MODULE = re.compile(r"\s-m ?([A-Za-z_]\w*)")
# The usual names of the modules that hold views or tasks.
_HANDLER_MODULES = re.compile(r"/(views|tasks|routes|routers)(/|\.py$)")
# Packages that start an application or wrap its functions, and so are never taken for it.
_FRAMEWORKS = frozenset(
    """
    absl accelerate amqp anyio arq asgiref billiard celery click coverage daphne ddtrace debugpy deepspeed
    django dramatiq eventlet fastapi fire flask gevent granian gunicorn horovod huey hydra hypercorn ipykernel
    ipykernel_launcher kombu mpi4py newrelic opentelemetry pip pluggy pydantic pytest _pytest ray redis
    rest_framework rq sentry_sdk starlette torch torchrun tornado typer uvicorn uvloop waitress werkzeug wrapt
    """.split()  # noqa: SIM905
)


def with_application(profile: Profile, named: Sequence[str] = ()) -> Profile:
    """Sets `packages`: those that the user has `named`, or else those of the entry points."""
    if not named:
        return replace(profile, packages=tuple(sorted(_entry_packages(profile))))
    files = {frame.file for frame in profile.frames}
    warnings = [
        Notice(code=WarningCode.APP_NOT_FOUND, detail=f"No stack here has code of the package {package}.")
        for package in named
        if not any(re.search(rf"(^|/){package.replace('.', '/')}(/|\.py$)", file) for file in files)
    ]
    return replace(profile, packages=tuple(named), warnings=[*profile.warnings, *warnings])


def packages_of(command: str, stacks: Iterable[Sequence[StackFrame]]) -> tuple[str, ...]:
    """The application's installed packages, for a process that has no profile yet."""
    profile = Profile(kind="wall", unit="seconds", processes=[ProfiledProcess(pid=0, command=command)])
    table = StackTable(profile)
    for stack in stacks:
        table.stack(stack)
    return with_application(profile).packages


def _entry_packages(profile: Profile) -> set[str]:
    package_of = [installed_module(frame.file).partition(".")[0] for frame in profile.frames]
    candidates = set(package_of) - _FRAMEWORKS - {""}
    if not candidates:
        return set()
    commands = {process.command for process in profile.processes}
    served = {name for each in commands if _SERVERS.search(each) for name in _MODULE_ARGUMENT.findall(each)}
    started = {name for command in commands for name in _MAIN_MODULE.findall(command)[:1]}
    own = {index for index, frame in enumerate(profile.frames) if is_application(frame.file)}
    scripts = _console_scripts(profile)
    handlers = {index for index, frame in enumerate(profile.frames) if "request" in roles(frame)}
    runners: set[str] = set()
    for stack in profile.stacks:
        if stack[0] in scripts:
            started.update(islice((package_of[i] for i in stack if package_of[i] in candidates), 1))
        if not own.isdisjoint(stack):
            # A tool such as a test runner starts in the same way, but calls code outside site-packages.
            last = next(depth for depth in reversed(range(len(stack))) if stack[depth] in own)
            runners.update(map(package_of.__getitem__, stack[:last]))
        elif not handlers.isdisjoint(stack):
            depth = max(depth for depth, index in enumerate(stack) if index in handlers)
            for index in islice((i for i in stack[depth:] if package_of[i] in candidates), 1):
                if _HANDLER_MODULES.search(profile.frames[index].file):
                    started.add(package_of[index])
    return candidates & (served | (started - runners))


def _console_scripts(profile: Profile) -> set[int]:
    """The frames of scripts that pip has written beside a site-packages folder, other than a framework's."""
    prefixes = {
        frame.file.rpartition("/lib/python")[0] for frame in profile.frames if installed_module(frame.file)
    }
    return {
        index
        for index, frame in enumerate(profile.frames)
        if (found := _SCRIPT.fullmatch(frame.file)) and frame.function == "<module>"
        if found[1] in prefixes or not is_application(frame.file)
        if found[2] not in _FRAMEWORKS and not _SERVERS.search(found[2])
    }
