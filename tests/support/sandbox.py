"""A machine of a test's own: mount, PID, network and host-name namespaces, with no route out.

It has the Debian packages that `./run test` has unpacked, and an ordinary user. What is written to /etc, /run
and /var/lib stays inside. Ending its first process ends everything in it.
"""

import subprocess
import sysconfig
from contextlib import suppress
from pathlib import Path

import psutil

from support.ordinary import as_ordinary_user
from support.processes import (
    TARGETS,
    clean_environment,
    process_name,
    read_line,
    require,
    require_program,
    require_root,
)
from support.service import OWN_PID_NAMESPACE

ROOT = Path(__file__).parents[2]
UNPACKED = ROOT / ".tools/debian/root"
USER, UID = "ada", 4321
# The ordinary user can read these, wherever the checkout is.
HOME, SHARED_TARGETS, SYSTEM_PYTHON = "/run/home", "/run/targets", "/usr/bin/python3"
AS_USER = ["setpriv", f"--reuid={UID}", f"--regid={UID}", "--clear-groups"]

_SET_UP = f"""
ip link set lo up
# With only 127.0.0.1, getaddrinfo tells Slurm that there is no IPv4.
ip address add 127.0.0.2/8 dev lo
[ ! -d "$2/usr" ] || mount -t overlay overlay -o "lowerdir=/usr:$2/usr" /usr
mount -t tmpfs -o mode=755 tmpfs /run
mkdir -p /run/etc /run/work {SHARED_TARGETS} "$1/lib"
mount -t overlay overlay -o lowerdir=/etc,upperdir=/run/etc,workdir=/run/work /etc
mount --bind "$1/lib" /var/lib
mount --bind "$3" {SHARED_TARGETS}
for name in hosts resolv.conf; do umount /etc/$name 2>/dev/null || true; rm -f /etc/$name; done
echo "127.0.0.1 localhost $(hostname)" >/etc/hosts
echo "nameserver 127.0.0.1" >/etc/resolv.conf
echo "{USER}:*:{UID}:{UID}::{HOME}:/bin/bash" >>/etc/passwd
echo "{USER}:*:1:0:99999:7:::" >>/etc/shadow
echo "{USER}:x:{UID}:" >>/etc/group
install -d -o {UID} -g {UID} {HOME}
"""
# As pid 1, a shell collects the orphans.
_STAY = "echo ready; while :; do sleep 3600 & wait; done"


def require_debian(*files):
    """Files under /usr, installed or unpacked."""
    for file in files:
        require(any((root / "usr" / file).exists() for root in (Path("/"), UNPACKED)), f"/usr/{file}")


class Namespaces:
    def __init__(self, processes, unshare, script, *arguments):
        """`unshare` is the command that makes them, and `script` sets them up."""
        self.processes = processes
        argv = [*unshare, "sh", "-ec", f"{script}\n{_STAY}", "sh", *arguments]
        outer = processes.start(argv, stdout=subprocess.PIPE, bufsize=0)
        read_line(outer)
        below = psutil.Process(outer.pid).children(recursive=True)
        self.pid = next(each.pid for each in below if process_name(each.pid) == "sh")
        self.enter = ["nsenter", "--target", self.pid, "--pid", "--mount", "--net", "--uts", "--ipc"]

    def path(self, inside):
        return Path(f"/proc/{self.pid}/root{inside}")

    def write(self, inside, text, mode=0o644):
        self.path(inside).parent.mkdir(parents=True, exist_ok=True)
        self.path(inside).write_text(text)
        self.path(inside).chmod(mode)

    def start(self, *argv, **options):
        return self.processes.start([*self.enter, *argv], **options)

    def target(self, name, *arguments, python=SYSTEM_PYTHON, user=AS_USER, wait=True, **options):
        """As `Processes.target`."""
        argv = [*user, python, f"{SHARED_TARGETS}/{name}.py", *arguments]
        process = self.start(*argv, stdout=subprocess.PIPE, bufsize=0, **options)
        if wait:
            process.ready = read_line(process)
        return process

    def commands(self):
        return self._of_each_process("cmdline")

    def names(self):
        return self._of_each_process("comm")

    def _of_each_process(self, file):
        found = []
        for path in self.path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                found.append((path / file).read_text().replace("\0", " ").strip())
        return found


class Sandbox(Namespaces):
    def __init__(self, processes, folder, prefix=()):
        require_root()
        require_debian("bin/python3")
        for program in ("ip", "nsenter", "setpriv"):
            require_program(program)
        self.folder = folder
        # Commands find the sandbox's own programs first.
        path = f"/run/bin:{sysconfig.get_path('scripts')}:/usr/sbin:/usr/bin:/sbin:/bin"
        self.environment = {"PATH": path, "FLEETPROF_DATA_DIR": folder / "data"}
        unshare = [*prefix, *OWN_PID_NAMESPACE, "--mount", "--net", "--uts", "--ipc"]
        super().__init__(processes, unshare, _SET_UP, folder, UNPACKED, TARGETS)

    def run(self, *argv, check=True, env=None, enter=None, **options):
        """In the sandbox, or in the host that `enter` is."""
        done = subprocess.run(
            list(map(str, [*(enter or self).enter, *argv])),
            env=clean_environment(**{**self.environment, **(env or {})}),
            capture_output=True,
            text=True,
            **{"stdin": subprocess.DEVNULL, "timeout": 150, **options},
        )
        assert "Traceback" not in done.stderr, done.stderr
        assert not (check and done.returncode), f"{argv}: {done.stdout[-3000:]}{done.stderr[-3000:]}"
        return done

    def cli(self, *arguments, **options):
        return self.run("fleetprof", *arguments, **options)

    def cli_as_user(self, *arguments, **options):
        """It may read any file, if it couldn't otherwise read the checkout or its Python."""
        env = {"FLEETPROF_DATA_DIR": f"{HOME}/data", "HOME": HOME}
        return self.run(*as_ordinary_user(UID), "fleetprof", *arguments, env=env, **options)

    def add_host(self, name):
        """Another host on the sandbox's network. It sees only its own processes. Its disk is read-only."""
        unshare = [*self.enter, *OWN_PID_NAMESPACE, "--mount", "--uts"]
        script = 'hostname "$1"; echo "127.0.0.1 $1" >>/etc/hosts; mount -o remount,bind,ro /'
        return Namespaces(self.processes, unshare, script, name)
