"""Keeps the labels and owners of this node's pods, from the Kubernetes API.

It asks for metadata alone, so a pod's variables never reach the agent.
"""

import asyncio
import json
import logging
import os
import random
import ssl
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx

from fleetprof.common.network import join_address
from fleetprof_workers.probe.process.pods import KNOWN_PODS, Pod

log = logging.getLogger(__name__)

Json = dict[str, Any]

_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_METADATA = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1"
# These are usually made by what people would call the workload: a Deployment, a CronJob, a JobSet.
_OWNED_OWNERS = {("apps/v1", "ReplicaSet"): "replicasets", ("batch/v1", "Job"): "jobs"}
_FIRST_LIST_SECONDS, _WATCH_SECONDS, _MAX_RETRY_SECONDS = 5, 900, 60


async def watch_pods(node: str) -> asyncio.Task[None]:
    """Returns once the pods are known, or after a few seconds."""
    watch = _PodWatch(node)
    task = asyncio.create_task(watch.run())
    with suppress(TimeoutError):
        await asyncio.wait_for(watch.has_listed.wait(), _FIRST_LIST_SECONDS)
    return task


class _PodWatch:
    def __init__(self, node: str) -> None:
        self._on_node = {"fieldSelector": f"spec.nodeName={node}"}
        self.has_listed = asyncio.Event()
        # By the uid of a pod's owner: the kind and the name of its workload.
        self._workloads: dict[str, tuple[str, str]] = {}

    async def run(self) -> None:
        pause = 1.0
        while True:
            try:
                async with _connect() as api:
                    await self._watch(api, await self._list(api))
                pause = 1.0
            except (httpx.HTTPError, OSError, ValueError, KeyError) as error:
                log.warning("can't read this node's pods from Kubernetes, and will try again: %r", error)
                pause = min(2 * pause, _MAX_RETRY_SECONDS)
            # So that the agents of a cluster don't all return at once.
            await asyncio.sleep(pause * random.uniform(0.5, 1))

    async def _list(self, api: httpx.AsyncClient) -> str:
        # Version 0 is served from the API server's cache.
        query, form = self._on_node | {"resourceVersion": "0"}, {"Accept": _METADATA.format("List")}
        listed = (await api.get("/api/v1/pods", params=query, headers=form)).raise_for_status().json()
        self._workloads.clear()
        pods = [each["metadata"] for each in listed["items"] or ()]
        for pod in pods:
            KNOWN_PODS[_uid_of(pod)] = await self._describe(api, pod)
        for uid in KNOWN_PODS.keys() - set(map(_uid_of, pods)):
            del KNOWN_PODS[uid]
        self.has_listed.set()
        return str(listed["metadata"]["resourceVersion"])

    async def _watch(self, api: httpx.AsyncClient, version: str) -> None:
        query = self._on_node | {
            "watch": "1",
            "resourceVersion": version,
            "timeoutSeconds": str(_WATCH_SECONDS),
        }
        async with api.stream("GET", "/api/v1/pods", params=query, timeout=_WATCH_SECONDS + 30) as reply:
            async for line in reply.raise_for_status().aiter_lines():
                event = json.loads(line)
                pod = event["object"]["metadata"]
                if event["type"] == "ERROR":
                    return
                if event["type"] == "DELETED":
                    KNOWN_PODS.pop(_uid_of(pod), None)
                else:
                    KNOWN_PODS[_uid_of(pod)] = await self._describe(api, pod)

    async def _describe(self, api: httpx.AsyncClient, pod: Json) -> Pod:
        kind, workload = "Pod", pod["name"]
        # A static pod's owner is its node.
        if (owner := _owner_of(pod)) and owner["kind"] != "Node":
            if owner["uid"] not in self._workloads:
                top = await _owner_above(api, pod["namespace"], owner) or owner
                self._workloads[owner["uid"]] = top["kind"], top["name"]
            kind, workload = self._workloads[owner["uid"]]
        identity = {"k8s_namespace": pod["namespace"], "k8s_pod": pod["name"]}
        identity |= {"k8s_workload": workload, "k8s_workload_kind": kind}
        labels = pod.get("labels", {}).items()
        return Pod(identity, {key: value for key, value in labels if not key.endswith("controller-uid")})


def _connect() -> httpx.AsyncClient:
    """The kubelet renews the token, so it is read for each connection."""
    address = join_address(os.environ["KUBERNETES_SERVICE_HOST"], int(os.environ["KUBERNETES_SERVICE_PORT"]))
    token = (_ACCOUNT / "token").read_text().strip()
    return httpx.AsyncClient(
        base_url=f"https://{address}",
        headers={"Authorization": f"Bearer {token}", "Accept": _METADATA.format("")},
        verify=ssl.create_default_context(cafile=_ACCOUNT / "ca.crt"),
        trust_env=False,
        timeout=30,
    )


async def _owner_above(api: httpx.AsyncClient, namespace: str, owner: Json) -> Json | None:
    if not (resource := _OWNED_OWNERS.get((owner["apiVersion"], owner["kind"]))):
        return None
    reply = await api.get(f"/apis/{owner['apiVersion']}/namespaces/{namespace}/{resource}/{owner['name']}")
    return None if reply.status_code == 404 else _owner_of(reply.raise_for_status().json()["metadata"])


def _owner_of(metadata: Json) -> Json | None:
    return next((each for each in metadata.get("ownerReferences", ()) if each.get("controller")), None)


def _uid_of(pod: Json) -> str:
    """As in its cgroup's name. The API has only a mirror of a static pod, with another uid."""
    return str(pod.get("annotations", {}).get("kubernetes.io/config.mirror") or pod["uid"])
