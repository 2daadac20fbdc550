"""A process's role, such as `gunicorn-worker`, inferred from its command line, its name and its parent."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from fleetprof_workers.probe.process.ranks import rank_of

# The variables that say how many workers uvicorn starts.
VARIABLES = ("UVICORN_WORKERS", "WEB_CONCURRENCY")

_FLEETPROF_PROGRAMS = {
    "fleetprof-cli": r"fleetprof(\.cli(\.\w+)*)?",
    "fleetprof-api": r"fleetprof-api|fleetprof\.api(\.\w+)*",
    "fleetprof-worker": r"fleetprof-worker|fleetprof_workers\.dispatcher(\.\w+)*",
    "fleetprof-agent": r"fleetprof-agent|fleetprof_workers\.agent(\.\w+)*",
    "fleetprof-probe": r"fleetprof_workers\.probe(\.\w+)*",
}
_LAUNCHER = re.compile(
    r"torchrun|torch\.distributed\.(run|launch)|deepspeed(\.launcher\.\w+)?|horovodrun"
    r"|accelerate(-launch|\.commands\.launch)?"
)
_HELPER = re.compile(r"from [\w.]+\.(resource_tracker|semaphore_tracker|forkserver) import main")
# torch.compile starts these with the variables of its rank.
_COMPILE_WORKER = re.compile(r"torch[./]_inductor[./]compile_worker")
_SPAWNED = re.compile(r"from (multiprocess(ing)?|billiard)\.spawn import spawn_main")
# Ray sets the process title to the actor's class, the task's function, or IDLE.
_RAY_ACTOR = re.compile(r"ray::(?!IDLE)_*[A-Z]")
# Ray Data names a task after its operators, as in ReadParquet->MapBatches(f). Its actors are MapWorker(…).
_RAY_DATA_TASK = re.compile(
    r"ray::(?!_?MapWorker)(\w+(->|\([^)]|\[)"
    r"|(Read(Parquet|CSV|JSON|Text|Image|Binary|Numpy|Range|Files|TFRecord|SQL)\w*|ListFiles|Write|Project)\s*$)"
)
# Some of Ray's own processes set a title, and the others keep their command line.
_RAY_DAEMON = re.compile(
    r"ray::((Dashboard|RuntimeEnv)Agent|(IDLE|SPILL|RESTORE|DELETE)_(Spill|Restore|IO)Worker)\b|ray-dashboard-"
)
_RAY_DAEMON_SCRIPT = re.compile(
    r"/ray/(dashboard/(dashboard|agent)|_private/(log_monitor|runtime_env/agent/main)"
    r"|autoscaler/(_private|v2)/monitor)\.py$"
)
_POOL_WITHOUT_CHILDREN = re.compile(r" (-P ?|--pool[= ])(solo|threads|gevent|eventlet)\b")
_UWSGI = re.compile(r"(py)?uwsgi([-_][\w.]+)?")
# With --auto-procname.
_UWSGI_TITLE = re.compile(r"uWSGI (master|worker|mule|spooler|http|emperor)\b")
# A configuration file isn't read, but nearly every one turns the master on.
_UWSGI_HAS_MASTER = re.compile(r" (-M|--(master|emperor|ini|ya?ml|json|xml)|\S+\.(ini|ya?ml|json|xml))\b")
_CHILD_ROLES = {
    "gunicorn-master": "gunicorn-worker",
    "uvicorn-master": "uvicorn-worker",
    "celery-master": "celery-worker",
    "training-launcher": "training-rank",
    "training-rank": "data-loader",
}


class RoleClues(NamedTuple):
    arguments: Sequence[str]
    # From /proc/PID/comm.
    name: str
    is_fork: bool
    variables: Mapping[str, str]
    # Its rank was not inherited from its parent.
    has_own_rank: bool = False


def role_of(process: RoleClues, parent_role: str | None) -> str:
    """`parent_role` is None unless the parent is a Python process. Returns "" for no known role."""
    program, rest = _program(process.arguments)
    if role := _fleetprof_role(program, process.arguments):
        return role
    if _is_ray_daemon(program, process.arguments[: len(process.arguments) - len(rest)]):
        return "ray-daemon"
    forked = process.is_fork and parent_role is not None
    code = rest[0] if program == "-c" and rest else ""
    if process.name == "pt_data_worker":
        return "data-loader"
    if any(_COMPILE_WORKER.search(argument) for argument in process.arguments[:3]):
        return "compile-worker"
    if _HELPER.search(code):
        # A fork server's children keep its command line.
        return "multiprocessing-child" if forked else "multiprocessing-helper"
    if role := _uwsgi_role(process.arguments, program, parent_role if forked else None):
        return role
    if forked or _SPAWNED.search(code) or program.endswith(".popen_loky_posix"):
        role = _CHILD_ROLES.get(parent_role or "", "multiprocessing-child")
        return "training-rank" if process.has_own_rank and not role.endswith("-worker") else role
    if process.name == "pt_elastic" or _LAUNCHER.fullmatch(program):
        return "training-launcher"
    if role := _role_from_title(process.arguments[0]) or _server_role(program, rest, process.variables):
        return role
    return "training-rank" if rank_of(process.variables) or parent_role == "training-launcher" else ""


def is_multiprocessing_command(arguments: Sequence[str]) -> bool:
    """Whether the command line is the one that multiprocessing, or a library like it, gives its children."""
    program, rest = _program(arguments)
    code = rest[0] if program == "-c" and rest else ""
    return bool(_SPAWNED.search(code) or _HELPER.search(code)) or program.endswith(".popen_loky_posix")


def _program(arguments: Sequence[str]) -> tuple[str, Sequence[str]]:
    """What the interpreter runs (a module, a script's name or `-c`), and the arguments after it."""
    index = 1
    while index < len(arguments):
        argument, rest = arguments[index], arguments[index + 1 :]
        if not argument.startswith("-"):
            return os.path.basename(argument), rest
        if found := re.fullmatch(r"-[a-zA-VYZ]*?([cm])(.*)", argument, re.DOTALL):
            values = [found[2], *rest] if found[2] else rest
            return ("-c", values) if found[1] == "c" else ("".join(values[:1]), values[1:])
        index += 2 if argument in ("-W", "-X", "--check-hash-based-pycs") else 1
    return "", ()


def _fleetprof_role(program: str, arguments: Sequence[str]) -> str:
    # A probe that was sent here has the name of its module in an argument.
    if program == "-c" and any(part.startswith("fleetprof_workers.probe") for part in arguments):
        return "fleetprof-probe"
    if program == "outlast" and "fleetprof-agent" in arguments:
        return "fleetprof-agent"
    return next((role for role, pattern in _FLEETPROF_PROGRAMS.items() if re.fullmatch(pattern, program)), "")


def _is_ray_daemon(program: str, up_to_program: Sequence[str]) -> bool:
    title, script = up_to_program[0], up_to_program[-1]
    return program == "ray.util.client.server" or bool(
        _RAY_DAEMON.match(title) or _RAY_DAEMON_SCRIPT.search(script)
    )


def _role_from_title(title: str) -> str:
    if title.startswith("gunicorn: "):
        return "gunicorn-worker" if title.startswith("gunicorn: worker") else "gunicorn-master"
    if title.startswith("[celeryd: "):
        is_master = ":MainProcess]" in title and not _POOL_WITHOUT_CHILDREN.search(title.replace("(", " "))
        return "celery-master" if is_master else "celery-worker"
    if title.startswith("ray::"):
        return "ray-actor" if _RAY_ACTOR.match(title) and not _RAY_DATA_TASK.match(title) else "ray-worker"
    return ""


def _uwsgi_role(arguments: Sequence[str], program: str, forked_from: str | None) -> str:
    """`forked_from` is the parent's role, if the process is its fork."""
    command = " ".join(arguments)
    if title := _UWSGI_TITLE.search(arguments[0]):
        # The application's own forks keep the worker's title.
        if forked_from not in (None, "uwsgi-master"):
            return ""
        return f"uwsgi-{title[1]}" if title[1] in ("master", "worker") else "uwsgi-helper"
    if not any(map(_UWSGI.fullmatch, (os.path.basename(arguments[0]), program))):
        return ""
    if not _UWSGI_HAS_MASTER.search(command):
        # The first process serves too.
        return "uwsgi-worker"
    return {None: "uwsgi-master", "uwsgi-master": "uwsgi-worker"}.get(forked_from, "")


def _server_role(program: str, rest: Sequence[str], variables: Mapping[str, str]) -> str:
    flags = " " + " ".join(rest)
    if program in ("gunicorn", "gunicorn.app.wsgiapp"):
        return "gunicorn-master"
    if program == "celery" and "worker" in rest:
        return "celery-worker" if _POOL_WITHOUT_CHILDREN.search(flags) else "celery-master"
    if program in ("uvicorn", "fastapi"):
        counts = [*re.findall(r" --workers[= ](\d+)", flags)[-1:], *map(variables.get, VARIABLES)]
        reloads = "--reload" in rest or (program == "fastapi" and "dev" in rest)
        # With one worker, uvicorn serves requests itself.
        return "uvicorn-master" if reloads or next(filter(None, counts), "1") != "1" else "uvicorn-worker"
    return ""
