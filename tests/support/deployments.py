"""Reads docker-compose.yml, the chart and the systemd unit into `Container`s."""

import base64
import json
import os
import re
import shlex
import subprocess
from collections import defaultdict

import yaml

from support.containers import ROOT, Container
from support.processes import clean_environment, require_program


def compose_config(variables, *overrides):
    files = [part for file in ("docker-compose.yml", *overrides) for part in ("-f", ROOT / file)]
    argv = [require_program("docker-compose"), *files, "--env-file", os.devnull, "config", "--format", "json"]
    return subprocess.run(argv, env=clean_environment(**variables), capture_output=True, text=True)


def from_compose(variables, *overrides):
    done = compose_config(variables, *overrides)
    assert (done.returncode, done.stderr) == (0, "")
    containers = {}
    for name, service in json.loads(done.stdout.replace("$$", "$"))["services"].items():
        assert service["cap_drop"] == ["ALL"]
        mounted = [*service.get("tmpfs", []), *(volume["target"] for volume in service.get("volumes", []))]
        form, health_check = service["healthcheck"]["test"]
        assert form == "CMD-SHELL"
        containers[name] = Container(
            service["command"],
            service["environment"],
            service["cap_add"] if service.get("user") == "0" else None,
            writable_tmp="/tmp" if "/tmp" in mounted else None,
            health_check=["sh", "-c", health_check],
        )
    return containers


def render_chart(*flags, check=True):
    argv = [require_program("helm"), "template", "fleetprof", ROOT / "deploy/chart", "--namespace=fleetprof"]
    done = subprocess.run([*argv, "--set=image.repository=fleetprof", *flags], capture_output=True, text=True)
    assert not (check and done.returncode), done.stderr
    return done


def manifests(*flags):
    """By kind and name."""
    items = filter(None, yaml.safe_load_all(render_chart(*flags).stdout))
    return {(item["kind"], item["metadata"]["name"]): item for item in items}


def agent_pod(*flags):
    return manifests(*flags)["DaemonSet", "fleetprof-agent"]["spec"]["template"]


def from_kubernetes(secrets):
    """`secrets` is the folder that deploy/make-secrets has filled. The chart takes its tokens and its CA."""
    given = {"adminToken": "admin-token", "agentToken": "agent-token", "caCert": "ca.crt", "caKey": "ca.key"}
    flags = [f"--set-file=secrets.{name}={secrets / file}" for name, file in given.items()]
    items, stores = manifests(*flags, "--set=agent.podLabels=false"), defaultdict(dict)
    for (kind, name), item in items.items():
        for key, value in item["data"].items() if kind == "Secret" else ():
            stores[name][key] = secrets / f"{name}.{key}"
            stores[name][key].write_bytes(base64.b64decode(value))
    pods = [item["spec"]["template"]["spec"] for item in items.values() if "template" in item.get("spec", {})]
    return {pod["containers"][0]["name"]: _from_pod(pod, stores) for pod in pods}


def _from_pod(pod, stores):
    (container,) = pod["containers"]
    environment = {}
    for variable in container["env"]:
        match variable:
            case {"value": text}:
                value = re.sub(r"\$\((\w+)\)", lambda found: environment[found[1]], text)
            case {"valueFrom": {"secretKeyRef": {"name": name, "key": key}}}:
                value = stores[name][key].read_text()
            case {"valueFrom": {"fieldRef": {"fieldPath": path}}}:
                value = {
                    "spec.nodeName": "node-1",
                    "status.podIP": "127.0.0.1",
                    "status.hostIP": "192.0.2.1",
                }[path]
        environment[variable["name"]] = value
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    files = {}
    for volume in pod["volumes"]:
        match volume:
            case {"secret": {"secretName": name}}:
                files |= {f"{mounts[volume['name']]}/{key}": file for key, file in stores[name].items()}
    rights = container["securityContext"]
    return Container(
        container["command"],
        environment,
        rights["capabilities"]["add"] if rights.get("runAsUser") == 0 else None,
        files,
        "/tmp" if "/tmp" in mounts.values() else None,
        _probe(container.get("startupProbe") or container["readinessProbe"]),
    )


def _probe(probe):
    match probe:
        case {"exec": {"command": command}}:
            return command
        case {"httpGet": {"scheme": scheme, "port": port, "path": path}}:
            # The kubelet makes this request, so the pod's proxy variables don't apply.
            curl = [require_program("curl"), "-fsk", "--noproxy", "*", "-o", os.devnull]
            return [*curl, f"{scheme}://127.0.0.1:{port}{path}"]
        case {"tcpSocket": {"port": port}}:
            return ["python", "-c", f"import socket; socket.create_connection(('127.0.0.1', {port}))"]
    raise AssertionError(probe)


def unit_settings(*names):
    """All the values of each key in these files of deploy/systemd."""
    settings = defaultdict(list)
    for name in names:
        for key, value in re.findall(r"(?m)^(\w+)=(.*)", (ROOT / "deploy" / "systemd" / name).read_text()):
            settings[key] += shlex.split(value)
    return settings


def from_systemd(secrets, *drop_ins):
    unit = unit_settings("fleetprof-agent.service", *drop_ins)
    environment = dict(pair.split("=", 1) for pair in unit["Environment"])
    files = {}
    for name, (value,) in unit_settings("agent.env").items():
        environment[name] = value.replace("/etc/fleetprof/", "/run/")
        if environment[name] != value:
            files[environment[name]] = secrets / os.path.basename(value)
    program, *arguments = unit["ExecStart"]
    command = [os.path.basename(program), *arguments]
    return Container(command, environment, unit["CapabilityBoundingSet"], files, environment["TMPDIR"])
