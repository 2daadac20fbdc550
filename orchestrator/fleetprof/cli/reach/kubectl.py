"""A probe in a pod, through the user's `kubectl` and its current context."""

import json
import re
import secrets
import tempfile
import time
from functools import partial
from typing import NamedTuple

from fleetprof.cli.reach import far_python
from fleetprof.cli.reach.host_lists import check_count
from fleetprof.cli.reach.route import Route, SideContainer
from fleetprof.cli.reach.tools import json_of, not_a_name, output_of, require_tool
from fleetprof.client.errors import invalid_request
from fleetprof.client.plain import Json
from fleetprof.common.errors import ProfilingFailed
from fleetprof.model.codes import ErrorCode
from fleetprof.model.next_step import Option
from fleetprof.model.probe import DeniedProcess

_NAME = re.compile(r"[a-z0-9][a-z0-9.-]*")
_OBJECT = re.compile(rf"(?:[A-Za-z][A-Za-z0-9.]*/)?{_NAME.pattern}")
_IS_SELECTOR = re.compile(r"[=(]|^!")
_EXPRESSIONS = {"In": "{key} in ({values})", "NotIn": "{key} notin ({values})", "Exists": "{key}"}
_START_SECONDS = 60
# An ephemeral container can't be removed, but it can end. This one ends once no other process has its name
# among its arguments. The probe comes by `exec`: what a container prints itself goes to the cluster's logs.
_WAIT_FOR_PROBE = f"""
import os, sys, time
def is_probe(pid):
    try:
        return pid != str(os.getpid()) and sys.argv[2].encode() in open(f"/proc/{{pid}}/cmdline", "rb").read()
    except OSError:
        return False
end = time.monotonic() + {_START_SECONDS}
while time.monotonic() < end:
    time.sleep(0.2)
    if any(map(is_probe, filter(str.isdigit, os.listdir("/proc")))):
        end = time.monotonic() + 3
"""


class PodChoice(NamedTuple):
    namespace: str | None
    container: str | None
    python: str | None

    @property
    def kubectl(self) -> list[str]:
        return ["kubectl", *([f"--namespace={self.namespace}"] if self.namespace else [])]


def pod_routes(given: list[str], choice: PodChoice) -> list[Route]:
    for flag, name in (("--namespace", choice.namespace), ("--container", choice.container)):
        if name is not None and not _NAME.fullmatch(name):
            raise not_a_name(flag, name, "a name")
    for each in given:
        if not (_OBJECT.fullmatch(each) or _IS_SELECTOR.search(each)):
            raise not_a_name("--pod", each, "a pod, a workload like deploy/NAME, or a selector like app=web")
    require_tool("kubectl", "--pod")
    pods = {pod["metadata"]["name"]: pod for each in given for pod in _pods(each, choice)}
    check_count(len(pods))
    return [_route(pod, choice) for pod in pods.values()]


def _get(choice: PodChoice, *arguments: str) -> Json:
    remedy = f"`{' '.join(choice.kubectl)} get pods` lists the pods. --namespace picks another namespace."
    found: Json = json_of([*choice.kubectl, "get", "--output=json", *arguments], remedy)
    return found


def _pods(given: str, choice: PodChoice) -> list[Json]:
    selector = given
    if not _IS_SELECTOR.search(given):
        found = _get(choice, given if "/" in given else f"pod/{given}")
        if found["kind"] == "Pod":
            return [found]
        selector = _selector_of(given, found)
    # A pod that is pending stays in the list, so that the answer names it as missing.
    pods = _get(choice, "pods", f"--selector={selector}")["items"]
    if live := [pod for pod in pods if pod["status"].get("phase") not in ("Succeeded", "Failed")]:
        return live
    where = f"namespace {choice.namespace}" if choice.namespace else "the context's namespace"
    detail = f"{given} has no running pod in {where}."
    raise ProfilingFailed(ErrorCode.NO_MATCH, detail, "--namespace picks another.")


def _selector_of(given: str, workload: Json) -> str:
    selector = workload.get("spec", {}).get("selector") or {}
    # A Service has only the labels.
    is_plain = not selector.keys() & {"matchLabels", "matchExpressions"}
    terms = [
        f"{key}={value}" for key, value in (selector if is_plain else selector.get("matchLabels", {})).items()
    ]
    for each in selector.get("matchExpressions", []):
        form = _EXPRESSIONS.get(each["operator"], "!{key}")
        terms.append(form.format(key=each["key"], values=",".join(each.get("values", []))))
    if not terms:
        raise invalid_request(f"--pod: {given} selects no pods.", "Name its pods by a label, like app=web.")
    return ",".join(terms)


def _route(pod: Json, choice: PodChoice) -> Route:
    name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
    containers = {each["name"]: each for each in pod["spec"]["containers"]}
    default = pod["metadata"].get("annotations", {}).get("kubectl.kubernetes.io/default-container")
    chosen = choice.container or (default if default in containers else next(iter(containers)))
    program = (containers.get(chosen, {}).get("command") or [""])[0]
    choice = choice._replace(namespace=namespace)
    options: dict[str, Option] = {"pod": name}
    options |= {flag: value for flag, value in choice._asdict().items() if value}
    others = ", ".join(each for each in containers if each != chosen)
    route = Route(
        name,
        [_exec(choice, name, chosen, command) for command in far_python.in_container(choice.python, program)],
        options,
        {"k8s_namespace": namespace, "k8s_pod": name},
        remedy=f"Check that `{' '.join(choice.kubectl)} exec {name} -- true` works.",
        rights_remedy="Give --yes to read them from an ephemeral container.",
    )
    if others:
        route.python_remedy = f"That is container {chosen}. --container picks one of the others: {others}."
    offer = "add an ephemeral container of the same image. It ends afterwards, but stays in the pod's spec"
    route.side_container = SideContainer(offer, partial(_side_route, choice, pod, chosen, route))
    return route


def _exec(choice: PodChoice, pod: str, container: str, command: list[str]) -> list[str]:
    return [*choice.kubectl, "exec", "--stdin", f"--container={container}", pod, "--", *command]


def _side_route(
    choice: PodChoice, pod: Json, target: str, inside: Route, python: str, denied: DeniedProcess
) -> Route:
    """It runs as root with the right to trace, or, where the namespace forbids that, as the target's user."""
    name = f"fleetprof-{secrets.token_hex(4)}"
    image = next(each["image"] for each in pod["spec"]["containers"] if each["name"] == target)
    debug = [*choice.kubectl, "debug", "--quiet", "--profile=restricted", inside.node_id]
    debug += [
        f"--container={name}",
        f"--target={target}",
        f"--image={image}",
        "--image-pull-policy=IfNotPresent",
    ]
    wait = [python, "-I", "-S", "-c", _WAIT_FOR_PROBE, far_python.PROBE, name]
    remedy = "That needs kubectl 1.31 or later, and the right to patch pods/ephemeralcontainers."

    def add(security: Json) -> None:
        with tempfile.NamedTemporaryFile("w", suffix=".json") as custom:
            json.dump({"securityContext": security}, custom)
            custom.flush()
            output_of([*debug, f"--custom={custom.name}", "--", *wait], remedy)

    try:
        add(
            {
                "runAsUser": 0,
                "runAsNonRoot": False,
                "capabilities": {"add": ["SYS_PTRACE", "DAC_READ_SEARCH"]},
            }
        )
    except ProfilingFailed:
        add({"runAsUser": denied.uid, "runAsGroup": denied.gid, "runAsNonRoot": denied.uid != 0})
    _wait_until_running(choice, inside.node_id, name)
    return Route(
        inside.node_id,
        [_exec(choice, inside.node_id, name, [*far_python.with_python(python), name])],
        inside.options,
        inside.labels,
        remedy=inside.remedy,
        rights_remedy="The namespace must allow the capability SYS_PTRACE for that.",
    )


def _wait_until_running(choice: PodChoice, pod: str, container: str) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while True:
        statuses = _get(choice, f"pod/{pod}")["status"].get("ephemeralContainerStatuses", [])
        state: Json = next((each["state"] for each in statuses if each["name"] == container), {})
        if "running" in state:
            return
        if "terminated" in state or time.monotonic() > deadline:
            why: Json = next(iter(state.values()), {})
            detail = (
                f"The ephemeral container in {pod} didn't start: {why.get('message') or why.get('reason')}."
            )
            raise ProfilingFailed(
                ErrorCode.HOST_UNREACHABLE, detail, f"`kubectl describe pod {pod}` says more."
            )
        time.sleep(0.3)
