"""A probe on a host that the user's `ssh` can reach, with the user's own configuration and keys."""

import re
import shlex

from fleetprof.cli.reach import far_python
from fleetprof.cli.reach.host_lists import check_count, hosts_in
from fleetprof.cli.reach.route import Route
from fleetprof.cli.reach.tools import can_prompt, not_a_name, require_tool
from fleetprof.model.next_step import Option

# ssh can put a name into the shell text of a ProxyCommand, so none may mean anything to a shell.
_HOST = re.compile(
    r"(?:ssh://)?(?:\w[\w.@+-]*@)?(?:\w[\w.:%+-]*|:[0-9a-f:.]+|\[[0-9a-f:.]+\](?::\d+)?)", re.ASCII
)
# A terminal would alter the bytes. The user's forwardings and command for that host are not for us.
_OPTIONS = ("-T", "-x", "-oClearAllForwardings=yes", "-oRemoteCommand=none", "-oPermitLocalCommand=no")


def ssh_routes(given: list[str], python: str | None, *, sudo: bool) -> list[Route]:
    hosts = list(dict.fromkeys(host for each in given for host in hosts_in(each) or [each]))
    check_count(len(hosts))
    for host in hosts:
        if not _HOST.fullmatch(host):
            raise not_a_name("--ssh", host, "a host")
    require_tool("ssh", "--ssh")
    # Several prompts at once can't be answered.
    may_prompt = len(hosts) == 1 and can_prompt()
    ssh = ["ssh", *_OPTIONS, *([] if may_prompt else ["-oBatchMode=yes"]), "--"]
    remote = shlex.join(far_python.on_host(python, sudo=sudo))
    names = [host.removeprefix("ssh://").rpartition("@")[2] for host in hosts]
    routes = []
    for host, name in zip(hosts, names, strict=True):
        options: dict[str, Option] = {"ssh": host, "sudo": sudo, "python": python or ""}
        check = f"ssh {host} {'sudo -n ' if sudo else ''}true"
        routes.append(
            Route(
                name if names.count(name) == 1 else host,
                [[*ssh, host, remote]],
                {name: value for name, value in options.items() if value},
                may_prompt=may_prompt,
                remedy=f"Check that `{check}` works{'' if may_prompt else ' without a question'}.",
            )
        )
    return routes
