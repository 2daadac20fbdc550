"""Real OpenSSH servers in a sandbox, each on a host of its own. `ssh nodeN` logs in as the ordinary user."""

import subprocess

from support.processes import read_line
from support.sandbox import USER, require_debian

_SERVER = """
HostKey /run/ssh/host
AuthorizedKeysFile /run/ssh/user.pub
PidFile none
StrictModes no
UsePAM no
ListenAddress 127.0.0.1
"""
_CLIENT = f"""
Host *
  HostName 127.0.0.1
  User {USER}
  IdentityFile /run/ssh/user
  IdentitiesOnly yes
  HostKeyAlias any
  UserKnownHostsFile /run/ssh/known
  KexAlgorithms curve25519-sha256
"""
# Nothing listens on it.
DOWN_PORT = 2200


def start_ssh_hosts(sandbox, count):
    """By their names. The host `down` refuses connections."""
    require_debian("bin/ssh", "sbin/sshd")
    keys = "for key in host user; do ssh-keygen -q -t ed25519 -N '' -f /run/ssh/$key; done"
    user = "grep -q ^sshd: /etc/passwd || echo sshd:*:990:65534::/run/sshd:/bin/false >>/etc/passwd"
    sandbox.run("sh", "-ec", f"mkdir /run/ssh /run/sshd; {keys}; {user}")
    sandbox.write("/run/ssh/known", f"any {sandbox.path('/run/ssh/host.pub').read_text()}")
    sandbox.write("/run/ssh/sshd_config", _SERVER)
    ports = {f"node{number}": DOWN_PORT + number for number in range(1, count + 1)}
    entries = [f"Host {name}\n  Port {port}\n" for name, port in {**ports, "down": DOWN_PORT}.items()]
    sandbox.write("/run/ssh/config", "".join(entries) + _CLIENT)
    sandbox.write("/run/bin/ssh", '#!/bin/sh\nexec /usr/bin/ssh -F /run/ssh/config "$@"\n', 0o755)
    hosts = {name: sandbox.add_host(name) for name in ports}
    for name, host in hosts.items():
        # It logs to a pipe until it listens, and then to nowhere.
        server = (
            f"/usr/sbin/sshd -D -e -f /run/ssh/sshd_config -p {ports[name]} 2>&1 | (head -1; cat >/dev/null)"
        )
        assert "listening" in read_line(host.start("sh", "-c", server, stdout=subprocess.PIPE, bufsize=0))
    return hosts


def start_ranks(hosts, count, stuck, marker="job"):
    """Each rank is on the next host, and all but one wait in `all_reduce`."""
    places = list(hosts.values())
    ranks = [
        places[rank % len(places)].target(
            "replica", marker, "stuck" if rank == stuck else "waits", env={"RANK": rank}, wait=False
        )
        for rank in range(count)
    ]
    for rank in ranks:
        read_line(rank)
    return ranks
