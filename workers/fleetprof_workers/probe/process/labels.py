"""A process's labels. No other value from its environment ever leaves the node."""

import re
from collections.abc import Mapping
from itertools import islice
from typing import NamedTuple

from fleetprof.common.masking.fields import DERIVED_LABELS, mask_pair
from fleetprof_workers.probe.linux import cgroups, procfs
from fleetprof_workers.probe.process import environment, pods, ranks, roles
from fleetprof_workers.probe.process.interpreter import recognise

# The limits of `fleetprof.model.base.Labels`.
_MAX_LABELS = 32
_MAX_VALUE_LENGTH = 256
_KEY = re.compile(r"[^=\x00-\x1f]{1,128}")

_VARIABLES = ("FLEETPROF_LABELS", "SLURM_JOB_ID", *ranks.VARIABLES, *roles.VARIABLES)
# These identify a process's owner, so a process may not set them. They come from its cgroup and the kubelet.
_RESERVED = ("container", "k8s_namespace", "k8s_pod", "k8s_workload", "k8s_workload_kind", "unit")
_MAX_ANCESTORS = 16


class LabelInputs(NamedTuple):
    """What the labels of a Python process, and of its children, are computed from."""

    role: str
    variables: Mapping[str, str]


class OwnLabels(NamedTuple):
    shown: dict[str, str]
    # Those that the mask changed: the value as it was given, and as it is shown.
    hidden: dict[str, tuple[str, str]]


def labels_of(pid: int, cache: dict[int, LabelInputs | None] | None = None) -> OwnLabels:
    """Without the node's labels. Share a `cache` between calls to read each parent only once."""
    role, variables = _label_inputs(pid, {} if cache is None else cache, _MAX_ANCESTORS) or ("", {})
    labels = {"role": role} if role else {}
    if rank := ranks.rank_of(variables):
        labels["rank"] = rank.number
        if rank.world_size:
            labels["world_size"] = rank.world_size
    if ranks.NUMBER.fullmatch(variables.get("SLURM_JOB_ID", "")):
        labels["slurm_job"] = variables["SLURM_JOB_ID"]
    groups = cgroups.membership(pid)
    pod = pods.pod_in(groups)
    labels |= cgroups.labels_in(groups) | dict(pod.identity)
    # Masked here already, so that a recorder's selector can't test what is hidden.
    hidden = {}
    given = parse_labels(variables.get("FLEETPROF_LABELS", ""))
    of_pod = ((f"pod.{key}" if key in DERIVED_LABELS else key, value) for key, value in pod.labels.items())
    for key, value in (*given.items(), *(pair for pair in of_pod if _KEY.fullmatch(pair[0]))):
        shown_key, shown = mask_pair(key, value)
        if shown_key not in labels:
            labels[shown_key] = shown
            if (shown_key, shown) != (key, value):
                hidden[key] = value[:_MAX_VALUE_LENGTH], shown
    return OwnLabels(labels, hidden)


def parse_labels(text: str) -> dict[str, str]:
    """Parses `K=V,K=V`, and skips pairs that are malformed or reserved."""
    pairs = ([part.strip() for part in pair.split("=", 1)] for pair in text.split(",") if "=" in pair)
    return {key: value for key, value in pairs if _KEY.fullmatch(key) and key not in _RESERVED}


def with_node_labels(own: Mapping[str, str], node: Mapping[str, str]) -> dict[str, str]:
    """Tokens are scoped by the node's labels, so a process can't replace them or push them over the limit."""
    added = ((key, value[:_MAX_VALUE_LENGTH]) for key, value in own.items() if key not in node)
    return {**node, **dict(islice(added, max(_MAX_LABELS - len(node), 0)))}


def _label_inputs(pid: int, cache: dict[int, LabelInputs | None], depth: int) -> LabelInputs | None:
    if pid in cache:
        return cache[pid]
    cache[pid] = None
    stat = procfs.stat(pid)
    if stat is None or not recognise(pid):
        return None
    parent = _label_inputs(stat.parent, cache, depth - 1) if depth else None
    arguments = procfs.arguments(pid)
    # The ranks that torch.multiprocessing.spawn starts set RANK themselves.
    variables = environment.variables(pid, _VARIABLES, live="--multiprocessing-fork" in arguments)
    if variables is None:
        # Only a fork is sure to have started with its parent's environment.
        variables = dict(parent.variables) if parent and stat.is_fork else {}
    rank, inherited = ranks.rank_of(variables), ranks.rank_of(parent.variables) if parent else None
    own_rank = rank is not None and (inherited is None or rank[:2] != inherited[:2])
    info = roles.RoleClues(arguments, stat.name, stat.is_fork, variables, own_rank)
    cache[pid] = LabelInputs(roles.role_of(info, parent.role if parent else None), variables)
    return cache[pid]
