"""Runs a service from a deployment file as a plain process. This needs root, but no container engine.

Each service gets its command, variables, user, capabilities and files, on a read-only root. Its image and its
seccomp, AppArmor and cgroup settings are not applied. All services share one network namespace, in which
their host names resolve to loopback.
"""

import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from support.ordinary import as_ordinary_user
from support.processes import read_line

ROOT = Path(__file__).parents[2]


@dataclass
class Container:
    command: list[str]
    environment: dict[str, str]
    # None for a user who isn't root.
    capabilities: list[str] | None = None
    # By their paths inside, which are under /run.
    files: dict[str, Path] = field(default_factory=dict)
    writable_tmp: str | None = "/tmp"
    health_check: list[str] | None = None


def _mount_over(folder, scratch):
    """Commands that mount `scratch` at `folder`, but keep the checkout and Python visible."""
    for kept in sorted({ROOT, Path(sys.prefix), Path(sys.base_prefix)}):
        if kept.is_relative_to(folder):
            inside = scratch / kept.relative_to(folder)
            yield ["mkdir", "-p", inside]
            yield ["mount", "--bind", "-o", "ro", kept, inside]
    yield ["mount", "--rbind", scratch, folder]


class Host:
    def __init__(self, folder, processes, names):
        self._folder, self._processes = folder, processes
        (folder / "hosts").write_text(f"127.0.0.1 localhost {' '.join(names)}\n")

    def start(self, name, container):
        with open(self._folder / f"{name}.log", "ab") as log:
            return self._run(container, container.command, stdout=log, stderr=log)

    def is_healthy(self, container):
        check = self._run(container, container.health_check, stderr=subprocess.DEVNULL)
        return check.wait(60) == 0

    def hold(self, container):
        """Keeps the container's files and variables without its command. Returns a prefix that runs in it."""
        holder = self._run(
            container, ["sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )
        read_line(holder)
        return ["nsenter", "--target", str(holder.pid), "--mount", "--wd", *self._identity(container)]

    def logs(self):
        return "".join(f"{log.name}:\n{log.read_text()}" for log in self._folder.glob("*.log"))

    def _run(self, container, command, **options):
        scratch = Path(tempfile.mkdtemp(dir=self._folder))
        scratch.chmod(0o1777)
        steps = [
            ["mount", "--bind", self._folder / "hosts", "/etc/hosts"],
            ["mount", "-t", "tmpfs", "tmpfs", "/run"],
            *(["install", "-D", "-m", "644", source, path] for path, source in container.files.items()),
            ["install", "-d", "-m", "777", "/run/data"],
            ["cd", "/run/data"],
            *(_mount_over(container.writable_tmp, scratch) if container.writable_tmp else []),
            ["mount", "-o", "remount,bind,ro", "/"],
        ]
        set_up = " && ".join(shlex.join(map(str, step)) for step in steps)
        argv = ["unshare", "--mount", "--cgroup", "sh", "-c", f'{set_up} && exec "$@"', "sh"]
        return self._processes.start([*argv, *self._identity(container), *command], **options)

    def _identity(self, container):
        if container.capabilities is None:
            rights = [*as_ordinary_user(), "--no-new-privs"]
        else:
            kept = "".join(f",+{name.removeprefix('CAP_').lower()}" for name in container.capabilities)
            rights = ["setpriv", "--no-new-privs", f"--bounding-set=-all{kept}"]
        path = os.pathsep.join([sysconfig.get_path("scripts"), str(ROOT / "deploy"), os.environ["PATH"]])
        variables = {"PATH": path, "HOME": "/nonexistent", **container.environment}
        return [*rights, "env", "-i", *(f"{name}={value}" for name, value in variables.items())]
