import os

import pytest

from fleetprof_workers.probe.linux import cgroups
from fleetprof_workers.probe.process import pods
from fleetprof_workers.probe.process.labels import labels_of
from fleetprof_workers.probe.process.pods import KNOWN_PODS, Pod, pod_in, workload_of

ID, UID = "0123456789ab" + "c" * 52, "6f1c2a9e-3b7d-4c55-9a10-2f8e7d6c5b4a"
UNDER_SYSTEMD = f"0::/../../kubepods-burstable-pod{UID.replace('-', '_')}.slice/cri-containerd-{ID}.scope\n"


def test_without_the_api_a_pod_is_found_by_its_containers_log(tmp_path, monkeypatch):
    monkeypatch.setattr(pods, "CONTAINER_LOGS", str(tmp_path))
    (tmp_path / f"web-x2k4q_shop_app-{ID}.log").touch()
    (tmp_path / f"other_bank_app-{'d' * 64}.log").touch()

    assert pod_in(UNDER_SYSTEMD) == Pod(
        {"k8s_namespace": "shop", "k8s_pod": "web-x2k4q", "k8s_workload": "web"}
    )


@pytest.mark.parametrize("groups", [UNDER_SYSTEMD, f"4:memory:/kubepods/burstable/pod{UID}/{ID}\n"])
def test_a_pods_own_labels_cant_pose_as_ours(groups, monkeypatch):
    own = {"app": "web", "rank": "3", "k8s_pod": "other", "x" * 200: "too long", "password": "hunter2"}
    monkeypatch.setitem(KNOWN_PODS, UID, Pod({"k8s_pod": "web-1"}, own))
    monkeypatch.setattr(cgroups, "membership", lambda _: groups)

    assert labels_of(os.getpid()).shown == {
        "container": ID[:12],
        "k8s_pod": "web-1",
        "app": "web",
        "pod.rank": "3",
        "pod.k8s_pod": "other",
        "password": "***",
    }


@pytest.mark.parametrize(
    ("pod", "workload"),
    [
        ("checkout-api-7d9f8b6c5d-x2k4q", "checkout-api"),
        ("nightly-report-28934520-b7wzn", "nightly-report"),
        ("node-exporter-x2k4q", "node-exporter"),
        ("trainer-worker-12", "trainer-worker"),
        ("debug-shell", "debug-shell"),
        (f"{'a' * 52}-7d9f8x2k4q", "a" * 52),
    ],
)
def test_a_workloads_name_outlives_its_pods(pod, workload):
    assert workload_of(pod) == workload
