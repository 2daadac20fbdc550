"""A real Kubernetes with one node, in a sandbox. It has pod networking, Services and DNS, and no route out.

A kubelet sets three sysctls of the whole machine, which no namespace contains. So it sees /proc/sys
read-only, with plain files that hold the values that it wants. Only its own /proc/sys/net can be
written. It asks for no credentials, so it must never be reachable from outside.
"""

import hashlib
import io
import json
import os
import secrets
import shutil
import subprocess
import tarfile
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

from fleetprof_workers.probe.linux import cgroups
from support.processes import Processes, require, require_program
from support.sandbox import ROOT, Sandbox, require_debian
from support.waiting import wait_for

_PROGRAMS = Path(os.environ.get("TEST_KUBERNETES", ROOT / ".tools/kubernetes/bin"))
NODE, NODE_ADDRESS = "node-1", "192.0.2.1"
_CONTROLLERS = ("cpu", "cpuacct", "cpuset", "memory", "devices", "freezer", "blkio", "pids")
_WANTED_SYSCTLS = {"vm/overcommit_memory": 1, "kernel/panic": 10, "kernel/panic_on_oops": 1}
_ISOLATE = f"""
mount -t sysfs sysfs /sys
for folder in /sys/fs/cgroup /var/log /opt; do mount -t tmpfs tmpfs $folder; done
for each in {" ".join(_CONTROLLERS)}; do
  mkdir /sys/fs/cgroup/$each; mount -t cgroup -o $each cgroup /sys/fs/cgroup/$each
done
mkdir /sys/fs/cgroup/systemd; mount -t cgroup -o none,name=systemd cgroup /sys/fs/cgroup/systemd
mount --bind /proc/sys/net /proc/sys/net; mount --rbind /proc/sys /proc/sys
mount -o remount,bind,ro /proc/sys
ip link add node type veth peer name nowhere; ip link set node up; ip link set nowhere up
ip address add {NODE_ADDRESS}/24 dev node; ip route add 10.96.0.0/24 dev node
mount --make-rshared /
hostname localhost
"""
_CONTAINERD = """
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:1"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
stream_server_address = "127.0.0.1"
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "/run/k/cni"
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "clusterDNS": [NODE_ADDRESS],
    "clusterDomain": "cluster.local",
    "resolvConf": "",
    # How soon a changed Secret reaches its pods.
    "syncFrequency": "5s",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupDriver": "cgroupfs",
    "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
    "evictionHard": {"memory.available": "100Mi"},
    "failCgroupV1": False,
    "failSwapOn": False,
    "imageGCHighThresholdPercent": 100,
    "makeIPTablesUtilChains": False,
    "oomScoreAdj": 0,
    "protectKernelDefaults": True,
    "volumePluginDir": "/run/k/volumes",
}
_API_SERVER = (
    "kube-apiserver --etcd-servers=http://127.0.0.1:2379 --cert-dir=/run/k "
    f"--advertise-address={NODE_ADDRESS} --kubelet-preferred-address-types=InternalIP "
    "--token-auth-file=/run/k/tokens --authorization-mode=RBAC "
    "--service-cluster-ip-range=10.96.0.0/24 --service-account-key-file=/run/k/key "
    "--service-account-signing-key-file=/run/k/key --service-account-issuer=https://127.0.0.1:6443"
)
_CLIENT = "--kubeconfig=/run/k/config"
_AFTER_THE_API = (
    f"kube-controller-manager {_CLIENT} --secure-port=0 --leader-elect=false "
    "--root-ca-file=/run/k/apiserver.crt --service-account-private-key-file=/run/k/key "
    "--flex-volume-plugin-dir=/run/k/volumes",
    f"kube-scheduler {_CLIENT} --secure-port=0 --leader-elect=false",
    f"kubelet {_CLIENT} --config=/run/k/kubelet.json --hostname-override={NODE} --node-ip={NODE_ADDRESS}",
    # Its limits on connection tracking would be the whole machine's.
    f"kube-proxy {_CLIENT} --hostname-override={NODE} --oom-score-adj=0 --iptables-localhost-nodeports=false "
    "--conntrack-max-per-core=0 --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0",
    "coredns -conf /run/k/Corefile",
)
_DNS = "cluster.local {\n kubernetes cluster.local {\n kubeconfig /run/k/config test\n noendpoints\n }\n}\n"
_ADDRESSES = {"type": "host-local", "subnet": "10.244.0.0/24", "routes": [{"dst": "0.0.0.0/0"}]}


class Cluster:
    def __init__(self, folder):
        self._folder, self._cleanup = folder, ExitStack()

    def __enter__(self):
        require((_PROGRAMS / "kubelet").exists(), "Kubernetes")
        require_debian("bin/containerd", "lib/cni/ptp")
        tools = {os.path.dirname(require_program(each)) for each in ("coredns", "helm", "iptables")}
        require(all(os.path.isdir(f"/sys/fs/cgroup/{each}") for each in _CONTROLLERS), "cgroups of version 1")
        with self._cleanup as cleanup:
            prefix = self._own_cgroups(cleanup)
            self.sandbox = sandbox = Sandbox(cleanup.enter_context(Processes()), self._folder, prefix)
            sandbox.enter.append("--cgroup")
            path = sandbox.environment["PATH"].replace("/run/bin:", f"/run/bin:{_PROGRAMS}:")
            path = ":".join([path, *tools])
            sandbox.environment |= {"PATH": path, "KUBECONFIG": "/run/k/config", "HOME": "/run/k"}
            self._isolate()
            self._start()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()
        # The images, which pytest would keep.
        shutil.rmtree(self._folder / "lib", ignore_errors=True)

    def _own_cgroups(self, cleanup):
        """A command prefix. The cluster takes children of our own cgroups for the roots."""
        joins, name = [], f"fleetprof-test-{uuid.uuid4().hex}"
        for line in cgroups.membership(os.getpid()).splitlines():
            _, controller, own = line.split(":", 2)
            parent = Path("/sys/fs/cgroup", controller.removeprefix("name=") or "unified", own.lstrip("/"))
            if parent.is_dir():
                (parent / name).mkdir()
                cleanup.callback(
                    wait_for, lambda top=parent / name: _remove_cgroup(top), "its cgroups to empty"
                )
                for file in ("cpuset.cpus", "cpuset.mems") if controller == "cpuset" else ():
                    (parent / name / file).write_text((parent / file).read_text())
                joins.append(f"echo $$ >{parent / name}/cgroup.procs")
        self._join = ["sh", "-ec", "; ".join([*joins, 'exec "$@"']), "sh"]
        return [*self._join, "unshare", "--cgroup"]

    def _isolate(self):
        sandbox = self.sandbox
        sandbox.enter[:0] = self._join
        sandbox.run("sh", "-ec", _ISOLATE)
        for name, value in _WANTED_SYSCTLS.items():
            sandbox.write(f"/run/k/sysctl/{name}", f"{value}\n")
            sandbox.run("mount", "--bind", f"/run/k/sysctl/{name}", f"/proc/sys/{name}")
        assert sandbox.run("test", "-w", "/proc/sys/kernel/pid_max", check=False).returncode

    def _start(self):
        sandbox, token = self.sandbox, secrets.token_hex(16)
        cluster = {"server": "https://localhost:6443", "certificate-authority": "/run/k/apiserver.crt"}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "admin"}}],
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "admin", "user": {"token": token}}],
        }
        network = {"cniVersion": "0.3.1", "name": "pods", "plugins": [{"type": "ptp", "ipam": _ADDRESSES}]}
        for name, content in {
            "config": config,
            "kubelet.json": _KUBELET,
            "cni/pods.conflist": network,
        }.items():
            sandbox.write(f"/run/k/{name}", json.dumps(content))
        sandbox.write("/run/k/tokens", f"{token},admin,admin,system:masters\n")
        sandbox.write("/run/k/Corefile", _DNS)
        sandbox.write("/run/k/containerd.toml", _CONTAINERD)
        sandbox.run(require_program("openssl"), "genrsa", "-out", "/run/k/key", 2048)
        self._serve("containerd -c /run/k/containerd.toml", "etcd --data-dir=/run/k/etcd", _API_SERVER)
        wait_for(
            lambda: self.kubectl("get", "--raw=/readyz", check=False) == "ok", "the API server", 120, 0.5
        )
        pause = self._folder / "pause"
        pause.mkdir()
        shutil.copy(require_program("catatonit"), pause)
        self.add_image("pause", pause, ["/catatonit", "-P"])
        self._serve(*_AFTER_THE_API)

    def _serve(self, *commands):
        for command in commands:
            with open(self._folder / f"{command.split()[0]}.log", "wb") as log:
                self.sandbox.start(*command.split(), env=self.sandbox.environment, stdout=log, stderr=log)

    def kubectl(self, *arguments, **options):
        return self.sandbox.run("kubectl", *arguments, **options).stdout

    def apply(self, *objects):
        self.sandbox.write(
            "/run/k/new.json", json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
        )
        self.kubectl("apply", "--filename=/run/k/new.json")

    def add_image(self, name, root, command=()):
        """`localhost/NAME:1`, with the folder `root` as its one layer."""
        layer = subprocess.check_output(["tar", "-C", root, "--numeric-owner", "-c", "."])
        config = {
            "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[os.uname().machine],
            "os": "linux",
            "config": {"Cmd": command, "Env": ["PATH=/usr/bin:/bin"]},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
        }
        manifest = [{"Config": "config", "RepoTags": [f"localhost/{name}:1"], "Layers": ["layer"]}]
        files = {
            "layer": layer,
            "config": json.dumps(config).encode(),
            "manifest.json": json.dumps(manifest).encode(),
        }
        with tarfile.open(self._folder / "image.tar", "w") as archive:
            for path, content in files.items():
                entry = tarfile.TarInfo(path)
                entry.size = len(content)
                archive.addfile(entry, io.BytesIO(content))
        self.load_images(self._folder / "image.tar")

    def load_images(self, archive):
        """It deletes the archive."""
        self.sandbox.run("ctr", "--namespace=k8s.io", "images", "import", archive, timeout=900)
        archive.unlink()

    def add_namespace(self, name):
        self.kubectl("create", "namespace", name)
        account = ["get", f"--namespace={name}", "serviceaccount/default"]
        wait_for(lambda: self.kubectl(*account, check=False), "the namespace", 120, 0.5)


def _remove_cgroup(top):
    for folder, _, _ in os.walk(top, topdown=False):
        with suppress(OSError):
            os.rmdir(folder)
    return not top.exists()
