"""A process's labels. These are the only values of its environment that leave the node."""

import re
from collections.abc import Mapping
from itertools import islice
from typing import NamedTuple

from fleetprof_workers.agent.linux import cgroups, procfs
from fleetprof_workers.agent.process import environment, roles
from fleetprof_workers.agent.process.interpreter import recognise

# The bounds of `fleetprof.model.requests.Labels`.
_MAX_LABELS = 32
_MAX_VALUE_LENGTH = 256
_KEY = re.compile(r"[^=\x00-\x1f]{1,128}")

_VARIABLES = ("FLEETPROF_LABELS", "RANK", "SLURM_JOB_ID", *roles.VARIABLES)
_NUMBER = re.compile(r"[0-9]{1,20}")
# These say whose a process is, so they are the kernel's and the kubelet's to give.
_RESERVED = ("container", "k8s_namespace", "k8s_pod", "unit")
_MAX_ANCESTORS = 16


class Heritage(NamedTuple):
    """What a Python process's labels, and its children's, depend on."""

    role: str
    variables: Mapping[str, str]


def labels_of(pid: int, known: dict[int, Heritage | None] | None = None) -> dict[str, str]:
    """Its own labels. `known` saves reading a parent again for each of its children."""
    role, variables = _heritage(pid, {} if known is None else known, _MAX_ANCESTORS) or ("", {})
    labels = {"role": role} if role else {}
    for label, variable in (("rank", "RANK"), ("slurm_job", "SLURM_JOB_ID")):
        if _NUMBER.fullmatch(variables.get(variable, "")):
            labels[label] = variables[variable]
    labels |= cgroups.labels_in(cgroups.membership(pid))
    for key, value in declared(variables.get("FLEETPROF_LABELS", "")).items():
        labels.setdefault(key, value)
    return labels


def declared(text: str) -> dict[str, str]:
    """Reads `K=V,K=V`, leaving out what can't be a label."""
    pairs = ([part.strip() for part in pair.split("=", 1)] for pair in text.split(",") if "=" in pair)
    return {key: value for key, value in pairs if _KEY.fullmatch(key) and key not in _RESERVED}


def with_node_labels(own: Mapping[str, str], node: Mapping[str, str]) -> dict[str, str]:
    """The node's come first and can't be replaced or crowded out, since tokens are scoped by them."""
    added = ((key, value[:_MAX_VALUE_LENGTH]) for key, value in own.items() if key not in node)
    return {**node, **dict(islice(added, max(_MAX_LABELS - len(node), 0)))}


def _heritage(pid: int, known: dict[int, Heritage | None], ancestors: int) -> Heritage | None:
    if pid in known:
        return known[pid]
    known[pid] = None
    stat = procfs.stat(pid)
    if stat is None or not recognise(pid):
        return None
    parent = _heritage(stat.parent, known, ancestors - 1) if ancestors else None
    arguments = procfs.arguments(pid)
    # The ranks that torch.multiprocessing.spawn starts set RANK themselves.
    variables = environment.variables(pid, _VARIABLES, live="--multiprocessing-fork" in arguments)
    if variables is None:
        # Only a fork is sure to have started with its parent's environment.
        variables = dict(parent.variables) if parent and stat.is_fork else {}
    own_rank = "RANK" in variables and not (parent and "RANK" in parent.variables)
    clues = roles.Clues(arguments, stat.name, stat.is_fork, variables, own_rank)
    known[pid] = Heritage(roles.role_of(clues, parent.role if parent else None), variables)
    return known[pid]
