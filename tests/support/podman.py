"""A real container engine: podman, driven by Docker's own `docker-compose` through the Docker API.

The engine runs in PID, mount and network namespaces of its own, which are "the host" for its containers. That
network has no route out, and ending the engine's first process ends everything in it.
"""

import json
import os
import subprocess
import threading

import psutil

from support import base_images
from support.processes import clean_environment, read_line, require_program, require_root
from support.service import OWN_PID_NAMESPACE
from support.waiting import wait_for

_SETTINGS = """
[containers]
log_driver = "k8s-file"
# podman's defaults are above the hard limits of some machines.
default_ulimits = ["nofile=1024:1024", "nproc=1024:1024"]
[engine]
runtime = "runc"
cgroup_manager = "cgroupfs"
events_logger = "file"
[network]
network_backend = "netavark"
"""
# Compose adds these to every container's variables. Nothing listens there.
_DEAD_PROXY = {
    **dict.fromkeys(("httpProxy", "httpsProxy", "allProxy"), "http://127.0.0.1:3128"),
    "noProxy": "example.com",
}
# podman's state goes to memory and to the test's folder, so that the machine's own stays untouched.
_SET_UP = """
ip link set lo up
for folder in /run /dev/shm /etc/containers/networks; do mount -t tmpfs tmpfs $folder; done
mount --bind "$1/state" /var/lib/containers
mount --bind "$1/resolv.conf" /etc/resolv.conf
echo ready
exec catatonit -P
"""


class Podman:
    def __init__(self, processes, folder):
        require_root()
        for program in ("podman", "runc", "catatonit", "iptables", "ip", "docker-compose"):
            require_program(program)
        self.folder = folder
        (folder / "containers.conf").write_text(_SETTINGS)
        (folder / "config.json").write_text(json.dumps({"proxies": {"default": _DEAD_PROXY}}))
        (folder / "resolv.conf").write_text("nameserver 127.0.0.1\n")
        for needed in (folder / "state", folder / "bin", "/var/lib/containers", "/etc/containers/networks"):
            os.makedirs(needed, exist_ok=True)
        # So that the manual's commands run as they are written.
        (folder / "bin/docker").write_text(
            '#!/bin/sh\n[ "$1" = compose ] && shift && exec docker-compose "$@"\n'
        )
        (folder / "bin/docker").chmod(0o755)
        self.environment = {
            "CONTAINERS_CONF": folder / "containers.conf",
            "DOCKER_HOST": "unix:///run/podman.sock",
            "DOCKER_CONFIG": folder,
            "PATH": f"{folder / 'bin'}:{os.environ['PATH']}",
        }
        unshare = [*OWN_PID_NAMESPACE, "--mount", "--net", "--uts"]
        outer = processes.start(
            [*unshare, "sh", "-ec", _SET_UP, "sh", folder], stdout=subprocess.PIPE, bufsize=0
        )
        read_line(outer)
        (first,) = psutil.Process(outer.pid).children()
        self._inside = ["nsenter", "--target", first.pid, "--pid", "--mount", "--net", "--uts"]
        serve = ["podman", "system", "service", "--time=0", self.environment["DOCKER_HOST"]]
        with open(folder / "podman.log", "wb") as log:
            processes.start([*self._inside, *serve], env=self.environment, stdout=log, stderr=log)
        wait_for(lambda: os.path.exists(f"/proc/{first.pid}/root/run/podman.sock"), "podman")
        self._closing = threading.Event()
        self._health_checks = threading.Thread(target=self._run_health_checks)
        self._health_checks.start()

    def run(self, *argv, cwd="/", check=True):
        """Runs a command on the engine's host, and returns its output."""
        done = subprocess.run(
            list(map(str, [*self._inside, "env", f"--chdir={cwd}", *argv])),
            env=clean_environment(**self.environment),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=900,
        )
        assert not (check and done.returncode), f"{argv}: {done.stdout[-3000:]}{done.stderr[-3000:]}"
        return done.stdout

    def inspect(self, container):
        return json.loads(self.run("podman", "inspect", container))[0]

    def _run_health_checks(self):
        """podman leaves this to systemd's timers, and there is no systemd here."""
        while not self._closing.wait(1):
            for id in self.run("podman", "ps", "--quiet", "--filter=health=starting", check=False).split():
                self.run("podman", "healthcheck", "run", id, check=False)

    def image_of(self, root):
        """The name of an image that holds just the folder `root`."""
        name = f"localhost/{root.name}"
        if not self.run("podman", "images", "--quiet", name, check=False):
            self.run("sh", "-c", 'tar -C "$1" -c . | podman import - "$2"', "sh", root, name)
        return name

    def add_image(self, name, root, *steps, context):
        """An image of the folder `root`, with further Dockerfile lines that copy from `context`."""
        file = self.folder / "Dockerfile"
        file.write_text("\n".join([f"FROM {self.image_of(root)}", *steps, ""]))
        self.run("podman", "build", "--network=none", "--pull-never", "--tag", name, "--file", file, context)

    def add_base_images(self):
        debian, path = base_images.debian(), "ENV PATH=/usr/local/bin:/usr/sbin:/usr/bin"
        python = f"docker.io/library/python:{base_images.PYTHON}-slim-{base_images.DEBIAN}"
        self.add_image(
            python,
            debian,
            f"COPY {base_images.image_python().name} /usr/local",
            f"COPY {base_images.wheels().name} /wheels",
            "ENV PIP_NO_INDEX=1 PIP_FIND_LINKS=/wheels",
            path,
            context=base_images.CACHE,
        )
        self.add_image(
            f"docker.io/library/redis:{base_images.REDIS}-alpine",
            debian,
            "COPY . /usr/local",
            path,
            "RUN useradd --system --uid 999 redis && install -d -o redis /data",
            "VOLUME /data",
            "WORKDIR /data",
            context=base_images.usr_local(f"redis-server={base_images.REDIS}"),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closing.set()
        self._health_checks.join()
        # Only this removes the containers' cgroups.
        self.run("podman", "rm", "--all", "--force", "--time=0", check=False)
        # Some gigabytes of images, which pytest would keep.
        self.run("podman", "rmi", "--all", "--force", check=False)
