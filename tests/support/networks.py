"""Two hosts joined by a veth pair, in network namespaces that leave the machine's own network untouched."""

import ctypes
import os
import subprocess
from contextlib import contextmanager

from support.processes import Processes, read_line, require, require_program

NEAR, FAR = "10.47.0.1", "10.47.0.2"
_CLONE_NEWNET = 0x40000000


def _run(*argv, **options):
    subprocess.run([str(argument) for argument in argv], check=True, text=True, **options)


class Cable:
    def __init__(self, far_pid):
        # The machine's HTTP proxy, if it has one, is unreachable from here.
        self.at_far_end = ("nsenter", "--target", far_pid, "--net", "env", "no_proxy=*")

    def cut(self, after_bytes=0):
        """Drops packets silently, as a dead switch does. Neither end gets an error."""
        quota = f"quota over {after_bytes} bytes" if after_bytes else ""
        self._drop((), quota)
        if not after_bytes:
            self._drop(self.at_far_end, "")

    def has_dropped(self):
        rules = subprocess.run(["nft", "list", "ruleset"], check=True, capture_output=True, text=True).stdout
        return "counter packets 0 " not in rules

    def repair(self):
        for end in ((), self.at_far_end):
            _run(*end, "nft", "flush", "ruleset")

    def _drop(self, end, condition):
        chain = (
            f'chain input {{ type filter hook input priority 0; iifname "cable" {condition} counter drop; }}'
        )
        _run(*end, "nft", "-f", "-", input=f"table inet cut {{ {chain}; }}\n")


@contextmanager
def two_hosts():
    """Inside the block, this thread and the processes that it starts are on the near host."""
    for program in ("ip", "nft", "nsenter", "unshare"):
        require_program(program)
    libc = ctypes.CDLL(None)
    with open("/proc/thread-self/ns/net") as home, Processes() as processes:
        require(libc.unshare(_CLONE_NEWNET) == 0, "the right to make network namespaces")
        try:
            far = processes.start(
                ["unshare", "--net", "sh", "-c", "echo; exec cat"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
            )
            read_line(far)
            cable = Cable(far.pid)
            _run("ip", "link", "add", "cable", "type", "veth", "peer", "name", "cable", "netns", far.pid)
            for end, address in (((), NEAR), (cable.at_far_end, FAR)):
                steps = f"link set lo up\naddress add {address}/30 dev cable\nlink set cable up\n"
                _run(*end, "ip", "-batch", "-", input=steps)
            yield cable
        finally:
            if libc.setns(home.fileno(), _CLONE_NEWNET) != 0:
                os.abort()
