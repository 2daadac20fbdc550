"""`--pod`, in a real cluster."""

import json
import os
import pty
import shlex

import pytest

from support import base_images
from support.cluster import Cluster
from support.waiting import wait_for

pytestmark = [pytest.mark.long, pytest.mark.timeout(900)]

UNPRIVILEGED = {
    "runAsUser": 1234,
    "runAsNonRoot": True,
    "readOnlyRootFilesystem": True,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
RANKS = """for n in 0 1 2 3 4 5 6 7; do
  rank=$((FIRST + n)); RANK=$rank python3 /app/replica.py $([ $rank = 13 ] && echo stuck || echo waits) &
done; wait"""
# As gunicorn's --user does. The kernel then lets only CAP_SYS_PTRACE read the process.
DROPS_ROOT = "import os, runpy; os.setgid(77); os.setuid(77); runpy.run_path('/app/replica.py')"


def container(name, *command, image="shell", security=UNPRIVILEGED, **more):
    return {
        "name": name,
        "image": f"localhost/{image}:1",
        "imagePullPolicy": "Never",
        "command": command,
        "securityContext": security,
        "resources": {"limits": {"memory": "300Mi"}, "requests": {"memory": "10Mi"}},
        **more,
    }


def template(name, *containers, **labels):
    spec = {"automountServiceAccountToken": False, "containers": containers}
    return {"metadata": {"name": name, "namespace": "shop", "labels": labels}, "spec": spec}


def pod(*arguments, **labels):
    return {"apiVersion": "v1", "kind": "Pod", **template(*arguments, **labels)}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.add_image("shell", base_images.small_python(with_shell=True))
        cluster.add_image("bare", base_images.small_python(with_shell=False))
        cluster.add_namespace("shop")
        busy = container("app", "python3", "/app/replica.py", "paced", image="bare")
        web = {
            "replicas": 2,
            "selector": {"matchLabels": {"app": "web"}},
            "template": template("web", busy, app="web"),
        }
        ranks = [
            pod(
                f"train-{n}",
                container("app", "sh", "-c", RANKS, env=[{"name": "FIRST", "value": str(8 * n)}]),
                job="train",
            )
            for n in range(2)
        ]
        drops = container("app", "python3", "-c", DROPS_ROOT, "stuck", image="bare", security={})
        cluster.apply(
            {
                "apiVersion": "apps/v1",
                "kind": "Deployment",
                "metadata": web["template"]["metadata"],
                "spec": web,
            },
            *ranks,
            pod("drops", drops),
            pod("meshed", container("proxy", "/catatonit", "-P", image="pause"), busy),
        )
        logs = ["logs", "--namespace=shop", "--selector=!none", "--all-containers", "--tail=-1"]
        wait_for(lambda: cluster.kubectl(*logs, check=False).count("ready") == 20, "the pods", 240, 1)
        yield cluster


def cli(cluster, *arguments, **options):
    return cluster.sandbox.cli(*arguments, "--namespace", "shop", **options)


def test_the_stuck_rank_among_unprivileged_pods_is_named(cluster):
    answer = cli(cluster, "stacks", "--pod", "job=train").stdout
    assert "15 wait in all_reduce; rank 13 on train-1 is in load_batch" in answer
    step = next(line for line in answer.splitlines() if line.startswith("Next: "))
    assert "load_batch" in cluster.sandbox.run(*shlex.split(step)[1:], "--interval", "0.05").stdout


@pytest.mark.alone
def test_a_deployment_of_an_image_without_a_shell(cluster):
    summary = json.loads(cli(cluster, "cpu", "--pod", "deploy/web", "-d", "1", "--json").stdout)
    assert {each["function"] for each in summary["top"][:3]} == {"parse", "price", "render"}
    assert [each["labels"]["k8s_pod"][:4] for each in summary["processes"]] == ["web-"] * 2


def test_a_pod_names_its_other_containers(cluster):
    said = " ".join(cli(cluster, "ps", "--pod", "meshed", check=False).stderr.split())
    assert "has no Python 3.10 or later" in said and "--container picks one of the others: app" in said
    assert "replica.py" in cli(cluster, "ps", "--pod", "meshed", "--container", "app").stdout
    assert '"nothing" not found' in cli(cluster, "ps", "--pod", "nothing", check=False).stderr


def test_an_ephemeral_container_is_added_only_after_asking_and_then_ends(cluster):
    def added():
        status = json.loads(cluster.kubectl("get", "--namespace=shop", "pod/drops", "--output=json"))[
            "status"
        ]
        return [next(iter(each["state"])) for each in status.get("ephemeralContainerStatuses", [])]

    def at_a_terminal(answer):
        ours, theirs = pty.openpty()
        os.write(ours, answer)
        argv = ["sh", "-c", "fleetprof stacks --pod drops --namespace shop 2>&0"]
        done = cluster.sandbox.run(*argv, stdin=theirs, check=False)
        asked = os.read(ours, 2**16).decode()
        os.close(ours), os.close(theirs)
        return "add an ephemeral container" in asked, done.stdout

    assert "With --yes" in cli(cluster, "stacks", "--pod", "drops", check=False).stderr
    assert (at_a_terminal(b"n\n"), added()) == ((True, ""), [])
    was_asked, answer = at_a_terminal(b"y\n")
    assert was_asked and "load_batch" in answer
    wait_for(lambda: added() == ["terminated"], "the container to end", 90, 0.5)
