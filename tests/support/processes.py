"""Real processes for tests. Each is ended by its id when its test, or its fixture, is over."""

import fcntl
import os
import select
import shutil
import signal
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from fleetprof.common.linux import allow_profiling
from fleetprof_workers.probe.linux import procfs
from support.waiting import wait_for

TARGETS = Path(__file__).parents[1] / "targets"
# With a `preexec_fn`, each start copies this large process. Without, it is a vfork.
_HAS_YAMA = os.path.exists("/proc/sys/kernel/yama")
_TURNS = Path(tempfile.gettempdir()) / f"fleetprof-tests-{os.getuid()}.lock"


def script(name):
    """One of the programs installed beside the tests' Python."""
    return os.path.join(sysconfig.get_path("scripts"), name)


def require(available, what):
    """Under CI a missing tool or right fails the test; elsewhere it skips it."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
    return available


def require_program(name):
    return require(shutil.which(name), f"`{name}` on PATH")


def require_root():
    require(os.geteuid() == 0, "root")


def clean_environment(**variables):
    """Without the settings of whoever runs the tests."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("FLEETPROF_")}
    # It would split each `print` into several writes, with room for another writer's text between them.
    kept.pop("PYTHONUNBUFFERED", None)
    return {**kept, **{name: str(value) for name, value in variables.items()}}


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def descendants_of(pid):
    """psutil's own way reads every process of the machine."""
    found = []
    for child in procfs.descendants(pid):
        with suppress(psutil.NoSuchProcess):
            found.append(psutil.Process(child))
    return found


def process_name(pid):
    """Empty once it has gone, where psutil would raise. Any listed process may go before it is asked."""
    return procfs.read_text(f"/proc/{pid}/comm").strip()


def descendants_named(pid, prefix):
    return [each for each in descendants_of(pid) if process_name(each.pid).startswith(prefix)]


def read_line(process, timeout=60):
    """One line from a process that was started with an unbuffered pipe."""
    line = b""
    while not line.endswith(b"\n"):
        assert select.select([process.stdout], [], [], timeout)[0], f"{process.args} printed no line"
        byte = os.read(process.stdout.fileno(), 1)
        assert byte, f"{process.args} ended with status {process.wait()}"
        line += byte
    return line.decode().strip()


def let_run_on(pid):
    """Its line wakes us, and so can cost it its core before it has reached the place where it stays."""
    with suppress(psutil.NoSuchProcess):
        process, enough = psutil.Process(pid), procfs.cpu_nanoseconds(pid) + 2_000_000
        wait_for(
            lambda: process.status() != psutil.STATUS_RUNNING or procfs.cpu_nanoseconds(pid) > enough,
            f"pid {pid} to run on",
            pause=0.002,
        )


def favour(pid):
    """Lets it have a core whatever else runs, if the tests may raise priorities. New threads inherit that.

    It is for tests that need many samples. Shares of few are a matter of chance, and a starved process
    rightly gets another finding.
    """
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, pid, -15)
        # Where the kernel groups processes by session, the session's own niceness decides.
        Path(f"/proc/{pid}/autogroup").write_text("-15")


class Processes:
    def __init__(self):
        self._started, self._favoured, self._turn = [], set(), ExitStack()

    def favour(self, pid):
        """For a busy process. Tests take turns at that, since two would leave the rest no core."""
        self.take_turn()
        self._favoured.add(pid)
        favour(pid)

    def take_turn(self):
        """Without `favour`, it suits a reader without root, which can't get the core of a favoured target."""
        lock = self._turn.enter_context(_TURNS.open("a"))
        fcntl.lockf(lock, fcntl.LOCK_EX)

    def start(self, argv, *, env=None, favoured=False, **options):
        """In a session of its own, and open to profiling under Yama."""
        if favoured:
            self.take_turn()
        options.setdefault("stdin", subprocess.DEVNULL)
        process = subprocess.Popen(
            [str(argument) for argument in argv],
            env=clean_environment(**(env or {})),
            start_new_session=True,
            preexec_fn=allow_profiling if _HAS_YAMA else None,
            **options,
        )
        self._started.append(process)
        if favoured:
            self.favour(process.pid)
        return process

    def target(self, name, *arguments, python=sys.executable, prefix=(), wait=True, **options):
        """Runs tests/targets/NAME.py, which prints one line when it is ready: `process.ready`."""
        argv = [*prefix, python, TARGETS / f"{name}.py", *arguments]
        process = self.start(argv, stdout=subprocess.PIPE, bufsize=0, **options)
        if wait:
            process.ready = read_line(process)
            let_run_on(process.pid)
        return process

    def targets(self, name, argument_lists, favoured=False, **options):
        """Several that start at the same time, by their arguments."""
        started = {each: self.target(name, *each, wait=False, **options) for each in argument_lists}
        for process in started.values():
            process.ready = read_line(process)
        # Not sooner, or their imports would take every core from the other tests.
        for process in started.values() if favoured else ():
            self.favour(process.pid)
        return started

    def end(self, process):
        """Kills it and its descendants."""
        if process.returncode is None:
            below = descendants_of(process.pid)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            for child in below:
                with suppress(psutil.NoSuchProcess):
                    child.kill()
        process.wait()
        self._favoured.discard(process.pid)
        if not self._favoured:
            self._turn.close()
        for pipe in (process.stdin, process.stdout, process.stderr):
            if pipe:
                with suppress(OSError):
                    pipe.close()

    def close(self):
        while self._started:
            self.end(self._started.pop())
        self._turn.close()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
