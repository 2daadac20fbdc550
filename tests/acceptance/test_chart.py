"""The chart and the image of tools/release, in a real cluster. The tests share one installation, in order."""

import base64
import json
import re
import shutil
import subprocess
import textwrap
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from fleetprof._version import __version__
from support import base_images
from support.cluster import NODE, NODE_ADDRESS, Cluster
from support.containers import ROOT
from support.manual import code_blocks
from support.podman import Podman
from support.processes import Processes
from support.waiting import wait_for

pytestmark = [pytest.mark.long, pytest.mark.timeout(2400)]

REPOSITORY = "registry.example/fleetprof"
INSTALL, SIGN_IN = code_blocks("Installing", "kubernetes.md")
VALUES = {
    "agent": {"recording": True},
    "destinations": [{"name": "oncall", "existingSecret": "hook"}],
    "recorders": [{"name": "export", "labels": {"app": "export"}, "keep": "5m", "notify": "oncall"}],
    "rules": [
        {"name": name, "condition": {"type": "alert", "labels": {"alertname": name}}, "capture": capture}
        for name in ("NodeBusy", "Unwanted")
        for capture in [{"kind": "stacks"}]
    ],
    "ingress": {"host": "fleetprof.example"},
}
GROWS = """
import time
def load_all(rows=[]):
    while True:
        rows.append(b"x" * 2**21)
        time.sleep(0.15)
load_all()
"""


def workload(kind, name, *command, labels=None, image="localhost/bare:1", **spec):
    container = {
        "name": "app",
        "image": image,
        "command": command,
        "securityContext": {"runAsUser": 1234, "capabilities": {"drop": ["ALL"]}},
        "resources": {"limits": {"memory": "200Mi"}, "requests": {"memory": "10Mi"}},
    }
    labels, pod = {"app": name, **(labels or {})}, {"terminationGracePeriodSeconds": 0}
    spec["template"] = {"metadata": {"labels": labels}, "spec": {"containers": [container], **pod}}
    if kind == "Deployment":
        spec["selector"] = {"matchLabels": {"app": name}}
    else:
        spec["template"]["spec"]["restartPolicy"] = "Never"
    version = "apps/v1" if kind == "Deployment" else "batch/v1"
    return {
        "apiVersion": version,
        "kind": kind,
        "metadata": {"name": name, "namespace": "shop"},
        "spec": spec,
    }


class Installation:
    def __init__(self, cluster, checkout):
        self.cluster, self.checkout, self.values = cluster, checkout, {}

    def shell(self, commands, **options):
        commands = f"cd {self.checkout}\n{commands}"
        return self.cluster.sandbox.run("sh", "-ec", commands, timeout=900, **options).stdout

    def kubectl(self, *arguments, **options):
        return self.cluster.kubectl("--namespace=fleetprof", *arguments, **options)

    def upgrade(self, **values):
        self.values |= values
        (self.checkout / "values.json").write_text(json.dumps(self.values))
        self.shell(
            "helm upgrade fleetprof dist/fleetprof-*.tgz -n fleetprof -f values.json --wait --timeout 10m"
        )

    def secrets(self):
        items = json.loads(self.kubectl("get", "secrets", "--output=json"))["items"]
        return {each["metadata"]["name"]: each["data"] for each in items if each["type"] == "Opaque"}

    def pods(self):
        """By name, how often each has restarted."""
        items = json.loads(self.kubectl("get", "pods", "--output=json"))["items"]
        return {p["metadata"]["name"]: p["status"]["containerStatuses"][0]["restartCount"] for p in items}

    def secret(self, name, key):
        return base64.b64decode(self.secrets()[f"fleetprof-{name}"][key]).decode()

    def sign_in(self, ca, token):
        """On the node, which reaches the Service as any pod does."""
        address = self.kubectl("get", "service/fleetprof-api", "-ojsonpath={.spec.clusterIP}")
        sandbox = self.cluster.sandbox
        sandbox.write("/etc/hosts", f"127.0.0.1 localhost\n{address} fleetprof-api\n")
        sandbox.write("/run/ca.crt", ca)
        sandbox.environment |= {
            "FLEETPROF_URL": "https://fleetprof-api:8470",
            "FLEETPROF_CA_FILE": "/run/ca.crt",
            "FLEETPROF_TOKEN": token,
        }

    def json(self, *arguments):
        return json.loads(self.cluster.sandbox.cli(*arguments, "--json").stdout)

    def processes(self, label, count):
        def listed():
            items = json.loads(
                self.cluster.sandbox.cli("ps", "-l", label, "--json", check=False).stdout or "{}"
            )
            return len(items.get("items", ())) == count and items["items"]

        return wait_for(listed, f"{count} processes with {label}", 180, 2)

    def python(self, code):
        return self.cluster.sandbox.run("python", "-c", textwrap.dedent(code), timeout=900).stdout


def release(folder, checkout):
    """Returns an archive of our image and Redis's."""
    with Processes() as processes, Podman(processes, folder) as engine:
        engine.add_base_images()
        engine.run("tools/release", REPOSITORY, cwd=checkout)
        images = [f"{REPOSITORY}:{__version__}", f"docker.io/library/redis:{base_images.REDIS}-alpine"]
        engine.run("podman", "save", "--multi-image-archive", "--output", folder / "images.tar", *images)
    return folder / "images.tar"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    checkout = tmp_path_factory.mktemp("release") / "checkout"
    shutil.copytree(ROOT, checkout, ignore=base_images.NOT_COPIED)
    images = release(checkout.parent, checkout)
    with Cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.load_images(images)
        cluster.add_image("bare", base_images.small_python(with_shell=False))
        cluster.add_namespace("shop")
        cluster.sandbox.run("mkdir", "/var/lib/volume")
        node = {"key": "kubernetes.io/hostname", "operator": "In", "values": [NODE]}
        volume = {
            "capacity": {"storage": "10Gi"},
            "accessModes": ["ReadWriteOnce"],
            "local": {"path": "/var/lib/volume"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [node]}]}},
        }
        replica = ["python3", "/app/replica.py"]
        cluster.apply(
            {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "one"}, "spec": volume},
            workload("Deployment", "web", *replica, "paced", labels={"role": "front"}, replicas=2),
            workload(
                "Job", "train", *replica, "waits", completionMode="Indexed", completions=2, parallelism=2
            ),
        )
        made = Installation(cluster, checkout)
        made.notes = made.shell(INSTALL.replace("tools/release", ": ").replace("docker push", ": "))
        made.sign_in(made.secret("ca", "ca.crt"), made.secret("admin-token", "value"))
        made.processes("k8s_namespace=shop", 4)
        yield made
        print(made.kubectl("logs", "--selector=app", "--tail=8", "--prefix", check=False))


def test_the_release_has_both_wheels_and_the_chart(installed):
    names = {file.name.partition(__version__)[::2] for file in (installed.checkout / "dist").iterdir()}
    wheel = "-py3-none-any.whl"
    assert names == {("fleetprof-", wheel), ("fleetprof_client-", wheel), ("fleetprof-", ".tgz")}


def test_the_printed_commands_give_an_answer_and_the_token(installed):
    answer, token, _ = re.findall(r"(?m)^  (kubectl .*)", installed.notes)

    said = installed.shell(answer)
    print(said)
    assert "all_reduce" in said and "stacks of 4 processes" in said
    assert installed.shell(token) == installed.cluster.sandbox.environment["FLEETPROF_TOKEN"]
    forgotten = "unset FLEETPROF_URL FLEETPROF_TOKEN FLEETPROF_CA_FILE"
    signed_in = SIGN_IN.replace(" &\n", " >/dev/null 2>&1 &\ntrap 'kill $!' EXIT\n")
    assert "replica.py" in installed.shell(f"{forgotten}\n{signed_in}")


def test_a_deployment_is_profiled_by_its_label(installed):
    summary = installed.json("cpu", "--label", "app=web", "--native", "-d", "2")

    assert summary["application"][0]["function"] == "price"
    assert len(summary["processes"]) == 2
    print(summary["warnings"])
    assert summary["quality"]["sampling"] == "nonpausing"
    (main,) = installed.json("stacks", "--pid", installed.processes("app=train", 2)[0]["pid"], "--native")[
        "threads"
    ]
    assert "libc.so" in main["frames"][0]["file"]
    wanted = {"k8s_workload": "web", "k8s_workload_kind": "Deployment", "pod.role": "front"}
    for process in installed.processes("app=web", 2):
        assert process["labels"].items() >= wanted.items() and process["memory_limit_bytes"] == 200 * 2**20


def test_pods_have_their_real_owner(installed):
    job = workload("Job", "nightly", "python3", "/app/replica.py", "waits")
    schedule = {"schedule": "0 0 30 2 *", "jobTemplate": {"spec": job["spec"]}}
    installed.cluster.apply(job | {"kind": "CronJob", "spec": schedule})
    installed.cluster.kubectl("--namespace=shop", "create", "job", "by-hand", "--from=cronjob/nightly")

    ranks = installed.processes("k8s_workload=train", 2)
    assert {each["labels"]["batch.kubernetes.io/job-completion-index"] for each in ranks} == {"0", "1"}
    assert installed.processes("k8s_workload=nightly", 1)[0]["labels"]["k8s_workload_kind"] == "CronJob"


@pytest.mark.alone
def test_an_upgrade_loses_no_id_and_no_result(installed):
    earlier = installed.json("stacks", "--label", "app=web")
    secrets, pods = installed.secrets(), installed.pods()
    installed.kubectl("create", "secret", "generic", "hook", "--from-literal=url=http://127.0.0.1:9/hook")
    pid = installed.processes("app=web", 2)[0]["pid"]
    keep_asking = f"""
        import json, os, time, fleetprof
        client, jobs = fleetprof.Client(retry_for=120), []
        while not os.path.exists("/run/enough"):
            jobs.append(client.submit("stacks", node_id="{NODE}", pid={pid}))
            jobs.append(client.submit("wall", node_id="{NODE}", pid={pid}, duration=0.7))
            time.sleep(1)
        def outcome(job):
            try:
                return bool(job.summary().processes) and "result"
            except fleetprof.FleetprofError as error:
                return error.code
        print(json.dumps([outcome(job) for job in jobs]))
    """
    level = {"settings": {"log_level": "debug"}}
    with ThreadPoolExecutor() as pool:
        asking = pool.submit(installed.python, keep_asking)
        try:
            installed.upgrade(**VALUES, api=level, worker=level)
            wait_for(
                lambda: pods.keys() & installed.pods() == {"fleetprof-redis-0"}, "the old pods' end", 240, 2
            )
        finally:
            installed.cluster.sandbox.write("/run/enough", "")
    outcomes = json.loads(asking.result())

    assert len(outcomes) > 10 and set(outcomes) == {"result"}
    assert installed.json("show", earlier["batch_id"])["threads"] == earlier["threads"]
    assert installed.secrets().items() >= secrets.items()


def test_the_last_words_of_a_pod_that_is_killed_at_its_memory_limit(installed):
    installed.cluster.apply(workload("Job", "export", "python3", "-c", GROWS, backoffLimit=0))

    def deaths():
        return installed.json("recorders")["items"][0]["state"]["last_deaths"]

    (death,) = wait_for(deaths, "the death", 180, 2)
    said = installed.cluster.sandbox.cli("show", death["profiling_id"]).stdout
    print(said)
    assert "OOM kill" in said and "last seen in load_all" in said
    reason = ["--namespace=shop", "get", "pods", "--selector=app=export", "-ojsonpath={..terminated.reason}"]
    assert installed.cluster.kubectl(*reason) == "OOMKilled"


def test_a_stock_alert_about_the_node_starts_a_capture(installed):
    labels = {"alertname": "NodeBusy", "pod": "node-exporter-x2k4q", "namespace": "monitoring"}
    alert = {
        "labels": labels | {"instance": f"{NODE_ADDRESS}:9100"},
        "startsAt": datetime.now(UTC).isoformat(),
    }
    curl = 'curl -fsS --cacert $FLEETPROF_CA_FILE -H "Authorization: Bearer $FLEETPROF_TOKEN"'
    installed.shell(f"{curl} $FLEETPROF_URL/api/v1/hooks/alertmanager -d '{json.dumps({'alerts': [alert]})}'")

    last = wait_for(
        lambda: installed.json("rules", "show", "NodeBusy")["state"]["last_alert"], "its outcome", 60, 1
    )
    assert last["outcome"] == "captured"


def test_what_leaves_the_values_is_deleted_and_memory_profiles_can_be_allowed(installed):
    installed.cluster.sandbox.cli("recorders", "add", "mine", "--label", "app=none")
    installed.upgrade(
        rules=VALUES["rules"][:1], recorders=[], destinations=[], agent={"recording": True, "memory": True}
    )

    names = [
        [each["name"] for each in installed.json(kind)["items"]]
        for kind in ("rules", "recorders", "destinations")
    ]
    assert names == [["NodeBusy"], ["mine"], []]
    leak = GROWS.replace("2**21", "2**17")
    installed.cluster.apply(
        workload("Deployment", "leaky", "python3", "-c", leak, image=f"{REPOSITORY}:{__version__}")
    )
    (process,) = installed.processes("app=leaky", 1)
    assert (
        installed.json("memory", "--pid", process["pid"], "-d", "2", "--leaks")["top"][0]["function"]
        == "load_all"
    )


def test_new_certificates_are_served_with_no_restart(installed):
    pods, ports = installed.pods(), {"api": 8470, "agent": 8471, "redis": 6379}
    installed.kubectl("delete", "secrets", *(f"fleetprof-{part}-tls" for part in ports))
    installed.upgrade()

    for part, port in ports.items():
        wanted = installed.secret(f"{part}-tls", "tls.crt")
        address = installed.kubectl(
            "get", "pods", f"--selector=app=fleetprof-{part}", "-ojsonpath={.items[0].status.podIP}"
        )
        fetch = f"import ssl; print(ssl.get_server_certificate(({address!r}, {port})), end='')"
        wait_for(
            lambda fetch=fetch, wanted=wanted: installed.python(fetch) == wanted, f"the {part}'s", 120, 2
        )
    assert installed.pods() == pods
    assert len(installed.json("stacks", "--label", "app=web")["processes"]) == 2


def test_the_changelogs_step_from_the_released_files_keeps_results_and_tokens(installed):
    (step,) = re.findall(r"(?s)```sh\n(  kubectl.*?)```", (ROOT / "CHANGELOG.md").read_text())
    released = subprocess.check_output(["git", "archive", "4a333dc", "deploy/kubernetes"], cwd=ROOT)
    subprocess.run(["tar", "-x", "-C", installed.checkout], input=released, check=True)
    installed.shell(f"""
        helm uninstall fleetprof --namespace fleetprof --wait --cascade foreground
        kubectl -n fleetprof delete secrets --all
        sed -i 's/newTag: "1"/newTag: "{__version__}"/' deploy/kubernetes/kustomization.yaml
        deploy/make-secrets deploy/kubernetes/secrets
        kubectl apply -k deploy/kubernetes
        kubectl -n fleetprof rollout status deploy/fleetprof-api
    """)
    folder = installed.checkout / "deploy/kubernetes/secrets"
    credentials = (folder / "ca.crt").read_text(), (folder / "admin-token").read_text()
    installed.sign_in(*credentials)
    installed.processes("k8s_workload=web", 2)
    earlier = installed.json("stacks", "--label", "k8s_workload=web")

    installed.shell(step)
    installed.sign_in(*credentials)
    installed.processes("app=web", 2)
    assert installed.json("show", earlier["batch_id"])["threads"] == earlier["threads"]
