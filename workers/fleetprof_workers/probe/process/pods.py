"""The Kubernetes pod that a process runs in."""

import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from fleetprof_workers.probe.linux import cgroups

# The kubelet keeps a link here for each container, named POD_NAMESPACE_CONTAINER-ID.log.
CONTAINER_LOGS = "/var/log/containers"
# With systemd's cgroup driver, the dashes of a uid become underscores. A static pod's has none.
_POD_UID = re.compile(r"[/-]pod([0-9a-f_-]{32,36})\b")
# Kubernetes writes its random suffixes and hashes without vowels, and without 0, 1 and 3.
_RANDOM = "[bcdfghjklmnpqrstvwxz2456789]"
_POD_NAMES = (
    # A CronJob's has the minute of its run, and a Deployment's the hash of its template.
    re.compile(rf"(.+)-[0-9]{{8}}-{_RANDOM}{{5}}"),
    re.compile(rf"(.+)-{_RANDOM}{{6,10}}-{_RANDOM}{{5}}"),
    # A DaemonSet's or a Job's, and a StatefulSet's.
    re.compile(rf"(.+)-{_RANDOM}{{5}}"),
    re.compile(r"(.+)-[0-9]+"),
)
# A longer name is cut before the suffix is added, which can take the dash and some of the hash.
_MAX_POD_NAME = 63
_SHORTENED_POD_NAME = re.compile(rf"(.+?)(?:-{_RANDOM}{{0,10}})?{_RANDOM}{{5}}")


class Pod(NamedTuple):
    # The labels that we derive, and the pod's own.
    identity: Mapping[str, str] = {}
    labels: Mapping[str, str] = {}


# By uid. An agent that may ask Kubernetes keeps this filled.
KNOWN_PODS: dict[str, Pod] = {}


def pod_in(groups: str) -> Pod:
    """`groups` is the text of /proc/PID/cgroup."""
    uid = _POD_UID.search(groups)
    if known := uid and KNOWN_PODS.get(uid[1].replace("_", "-")):
        return known
    container = cgroups.container_in(groups)
    return Pod(_from_log_name(container) if container else {})


def _from_log_name(container: str) -> dict[str, str]:
    try:
        names = os.listdir(CONTAINER_LOGS)
    except OSError:
        return {}
    for name in names:
        if name.endswith(f"-{container}.log") and name.count("_") == 2:
            pod, namespace, _ = name.split("_")
            return {"k8s_namespace": namespace, "k8s_pod": pod, "k8s_workload": workload_of(pod)}
    return {}


def workload_of(pod: str) -> str:
    """The owner's name, as far as the pod's own shows it."""
    patterns = list(_POD_NAMES)
    if len(pod) >= _MAX_POD_NAME:
        patterns.insert(2, _SHORTENED_POD_NAME)
    return next((found[1] for pattern in patterns if (found := pattern.fullmatch(pod))), pod)
