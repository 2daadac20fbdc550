"""The flags that reach processes without a service."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

import typer

from fleetprof.cli.reach.route import Route
from fleetprof.client.errors import invalid_request

_flag = partial(typer.Option, rich_help_panel="Without a service")

Direct = Annotated[bool, _flag("--direct", help="Use no service, even if one is configured.")]


@dataclass
class ReachFlags:
    ssh: Annotated[
        list[str] | None,
        _flag(
            "--ssh",
            metavar="HOST",
            help="A host, a range like 'node\\[1-4]', or a file of hosts. Repeatable.",
        ),
    ] = None
    pod: Annotated[
        list[str] | None,
        _flag("--pod", metavar="NAME", help="A pod, a workload like deploy/web, or app=web. Repeatable."),
    ] = None
    namespace: Annotated[str | None, _flag(metavar="NAME", help="The namespace of --pod.")] = None
    container: Annotated[str | None, _flag(metavar="NAME", help="The container of --pod.")] = None
    docker: Annotated[
        list[str] | None, _flag("--docker", metavar="NAME", help="A Docker or Podman container. Repeatable.")
    ] = None
    slurm: Annotated[str | None, _flag(metavar="JOB", help="A Slurm job, on all of its nodes.")] = None
    sudo: Annotated[bool, _flag("--sudo", help="Read other users' processes, here or on a host.")] = False
    python: Annotated[
        str | None, _flag(metavar="PATH", help="A Python 3.10 or later there, if none is found.")
    ] = None
    yes: Annotated[bool, _flag("--yes", "-y", help="If a side container is needed, don't ask.")] = False
    direct: Direct = False

    def __post_init__(self) -> None:
        if self.ways[1:]:
            raise invalid_request(f"Both {self.ways[0]} and {self.ways[1]} are given.", "Give one of them.")
        if (self.namespace or self.container) and not self.pod:
            raise invalid_request("--namespace and --container go with --pod.", "Give --pod NAME too.")
        if self.sudo and (self.pod or self.docker):
            detail = f"--sudo doesn't go with {self.ways[0]}."
            raise invalid_request(
                detail, "If more rights are needed there, you are offered a side container."
            )
        if self.python is not None and not (self.ways and self.python[:1] not in ("", "-")):
            raise invalid_request("--python takes a path, and goes with --ssh, --pod, --docker or --slurm.")

    @property
    def ways(self) -> list[str]:
        """The flags that were given and that lead away from this machine."""
        return [f"--{name}" for name in ("ssh", "pod", "docker", "slurm") if getattr(self, name) is not None]

    @property
    def avoids_service(self) -> bool:
        return bool(self.ways) or self.sudo or self.direct

    def words(self) -> list[str]:
        """As they would be typed."""
        words: list[str] = []
        for name, value in vars(self).items():
            for each in filter(None, value if isinstance(value, list) else [value]):
                words += [f"--{name}"] if each is True else [f"--{name}", each]
        return words

    def resolve(self) -> list[Route]:
        """Each way is imported only if it is used, which keeps the start short."""
        if self.ssh is not None:
            from fleetprof.cli.reach.ssh import ssh_routes

            return ssh_routes(self.ssh, self.python, sudo=self.sudo)
        if self.pod is not None:
            from fleetprof.cli.reach.kubectl import PodChoice, pod_routes

            return pod_routes(self.pod, PodChoice(self.namespace, self.container, self.python))
        if self.docker is not None:
            from fleetprof.cli.reach.docker import docker_routes

            return docker_routes(self.docker, self.python)
        if self.slurm is not None:
            from fleetprof.cli.reach.slurm import slurm_routes

            return slurm_routes(self.slurm, self.python, sudo=self.sudo)
        from fleetprof.cli.reach.local import local_route

        return [local_route(sudo=self.sudo, direct=self.direct)]
