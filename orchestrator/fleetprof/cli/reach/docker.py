"""A probe in a container of Docker or Podman."""

import re
import shutil
from functools import partial

from fleetprof.cli.reach import far_python
from fleetprof.cli.reach.route import Route, SideContainer
from fleetprof.cli.reach.tools import json_of, not_a_name
from fleetprof.client.plain import Json
from fleetprof.common.errors import ProfilingFailed
from fleetprof.model.codes import ErrorCode
from fleetprof.model.next_step import Option
from fleetprof.model.probe import DeniedProcess

_NAME = re.compile(r"[A-Za-z0-9][\w.-]*", re.ASCII)
_ENGINES = ("docker", "podman")
# It sees the target's processes and connections, has only the rights to read them, and keeps nothing.
_SIDE_FLAGS = (
    "--rm --interactive --pull=never --read-only --log-driver=none --no-healthcheck --user=0 --workdir=/ "
    "--cap-drop=ALL --cap-add=SYS_PTRACE --cap-add=DAC_READ_SEARCH"
)


def docker_routes(names: list[str], python: str | None) -> list[Route]:
    routes = {}
    for name in names:
        if not _NAME.fullmatch(name):
            raise not_a_name("--docker", name, "a container's name or id")
        engine, container = _inspect(name)
        routes[container["Id"]] = _route(engine, name, container, python)
    return list(routes.values())


def _inspect(name: str) -> tuple[str, Json]:
    """Asks each engine that is installed."""
    failures = []
    for engine in filter(shutil.which, _ENGINES):
        remedy = f"`{engine} ps` lists the containers."
        try:
            container = json_of([engine, "container", "inspect", "--", name], remedy)[0]
        except ProfilingFailed as error:
            failures.append(error)
            continue
        if container["State"]["Status"] != "running":
            detail = f"Container {name} is {container['State']['Status']}, so nothing can run in it."
            raise ProfilingFailed(ErrorCode.HOST_UNREACHABLE, detail, remedy)
        return engine, container
    if not failures:
        raise ProfilingFailed(ErrorCode.TOOL_MISSING, "--docker needs `docker` or `podman` on PATH.")
    detail = " ".join(error.detail for error in failures)
    raise ProfilingFailed(ErrorCode.HOST_UNREACHABLE, detail, " ".join(error.remedy for error in failures))


def _route(engine: str, name: str, container: Json, python: str | None) -> Route:
    options: dict[str, Option] = {"docker": name, **({"python": python} if python else {})}
    enter = [engine, "exec", "--interactive", container["Id"]]
    route = Route(
        name,
        [[*enter, *command] for command in far_python.in_container(python, container["Path"])],
        options,
        remedy=f"Check that `{engine} exec {name} true` works.",
        rights_remedy="Give --yes to read them from a side container.",
    )
    offer = "start a second container of the same image, which may read it and is removed afterwards"
    route.side_container = SideContainer(offer, partial(_side_route, engine, container, route))
    return route


def _side_route(engine: str, container: Json, inside: Route, python: str, _: DeniedProcess) -> Route:
    shared = [f"--{namespace}=container:{container['Id']}" for namespace in ("pid", "network")]
    program, *arguments = far_python.with_python(python)
    run = [engine, "run", *_SIDE_FLAGS.split(), *shared, f"--entrypoint={program}", container["Image"]]
    return Route(
        inside.node_id,
        [[*run, *arguments]],
        inside.options,
        remedy=f"Profile it from its host, where `{engine} top` shows its pid.",
        python_remedy=f"{python} must be in the image, and not on a volume.",
        rights_remedy="",
    )
