"""The parent of an agent's readers. It forks one for each pair of sockets that the agent sends it."""

import gc
import os
import random
import signal
import socket
import sys
from contextlib import suppress

from fleetprof.common.linux import READER_NAME, libc, set_process_name
from fleetprof_workers.probe.cpython.layout import table
from fleetprof_workers.probe.samplers.builtin.reader.worker import Worker

# For glibc's mallopt.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def _keep_freed_memory() -> None:
    """Otherwise each second's copies go to new pages, and their faults are on the target's core."""
    if hasattr(libc, "mallopt"):
        libc.mallopt(_M_TRIM_THRESHOLD, 4 * 2**20)
        libc.mallopt(_M_MMAP_THRESHOLD, 2**20)


def _on_child_event(*_: object) -> None:
    """Collects readers that have exited. Resumes any that someone has stopped, since it may hold a thread."""
    with suppress(ChildProcessError):
        while event := os.waitid(os.P_ALL, 0, os.WEXITED | os.WSTOPPED | os.WNOHANG):
            if event.si_code == os.CLD_STOPPED:
                os.kill(event.si_pid, signal.SIGCONT)


def main(agent: socket.socket) -> None:
    set_process_name(READER_NAME)
    table()
    _keep_freed_memory()
    # So that the readers keep sharing these pages.
    gc.freeze()
    signal.signal(signal.SIGCHLD, _on_child_event)
    # A service manager signals every process of the agent's unit. The agent then ends the recordings itself.
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    while True:
        message, fds, _, _ = socket.recv_fds(agent, 16, 2)
        if not message:
            return
        if os.fork() == 0:
            try:
                agent.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                random.seed()
                control, output = (socket.socket(fileno=fd) for fd in fds)
                output.sendall(b"%d\n" % os.getpid())
                Worker(control, output).serve()
            except ConnectionError:
                pass
            except BaseException:
                sys.excepthook(*sys.exc_info())
            finally:
                os._exit(0)
        for fd in fds:
            os.close(fd)


if __name__ == "__main__":
    main(socket.socket(fileno=0))
