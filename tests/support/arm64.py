"""An arm64 machine under qemu, with Debian's kernel, this checkout and its tests' tools. It has no network.

Its disk is made once, from packages that are only unpacked, so no arm64 code runs outside the machine.

    PYTHONPATH=tests python -m support.arm64 COMMAND...

runs a command in the machine's copy of the checkout. With `--fetch FOLDER` first, that folder is copied back.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import zlib
from pathlib import Path

from support.base_images import cached, run
from support.containers import ROOT
from support.processes import require, require_program

PYTHONS = ("3.9", "3.10", "3.12", "3.13", "3.14", "3.14t")
_PACKAGES = (
    "base-files bash busybox-static coreutils dash gcc gdb grep iproute2 libc6-dev libpython3-dev libstdc++6 "
    "linux-image-cloud-arm64 mount procps python3 redis-tools sed strace tar util-linux"
)
_MODULES = ("virtio_ring", "virtio", "virtio_mmio", "virtio_blk")
_ROOT_INIT = """#!/bin/busybox sh
/bin/busybox mount -t devtmpfs dev /dev
for module in /*.ko; do /bin/busybox insmod $module; done
/bin/busybox mount -t ext4 /dev/vda /root && /bin/busybox mount --move /dev /root/dev
exec /bin/busybox switch_root /root /bin/sh -c 'mkdir /src && cd /src && tar -xf /dev/vdb && exec sh .init'
"""
_INIT = """
mount -t proc proc /proc; mount -t sysfs sys /sys; mount -t cgroup2 cgroup /sys/fs/cgroup
mkdir /dev/shm /dev/pts; mount -t tmpfs shm /dev/shm; mount -t devpts pts /dev/pts
ln -s /proc/self/fd /dev/fd
echo +memory +cpu >/sys/fs/cgroup/cgroup.subtree_control
ip link set lo up; busybox hostname arm; ln -s /opt/tools .tools
export PATH=/opt/venv/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/root LANG=C.UTF-8 CI=true
export PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 PYTEST_PLUGINS=pytest_timeout
{command} 2>&1 | cat >/dev/ttyAMA0
"""
_DONE = "The command's status is "


def _unpack_debian(root, work):
    for name in ("lists/partial", "archives/partial"):
        (work / name).mkdir(parents=True)
    (work / "status").touch()
    own = {"State::Lists": "lists", "Cache": ".", "State::Status": "status"}
    apt = ["apt-get", *(f"-oDir::{key}={work / name}" for key, name in own.items())]
    apt += ["-oAPT::Architecture=arm64", "-oAPT::Architectures::=arm64"]
    run(*apt, "update")
    run(*apt, "install", "--yes", "--download-only", "--no-install-recommends", *_PACKAGES.split())
    for package in work.glob("archives/*.deb"):
        run("dpkg", "-x", package, root)
    # What the packages' own scripts would do.
    for link, target in {"usr/bin/cc": "gcc", "usr/bin/redis-server": "redis-check-rdb"}.items():
        (root / link).symlink_to(target)
    (root / "etc/passwd").write_text("root:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n")
    (root / "etc/hosts").write_text("127.0.0.1 localhost arm\n")


def _add_environment(root):
    """As `./run test` makes it, for the machine's own Python."""
    name = (root / "usr/bin/python3").resolve().name
    venv, compiler = root / "opt/venv", require(shutil.which(name), name)
    packages = venv / "lib" / name / "site-packages"
    platforms = [f"--platform=manylinux_2_{minor}_aarch64" for minor in range(17, 37)]
    install = [compiler, "-m", "pip", "install", "--only-binary=:all:", "--platform=manylinux2014_aarch64"]
    # pip goes by its own Python's version, and redis needs async-timeout before 3.11.3.
    run(
        *install,
        *platforms,
        "--target",
        packages,
        "-c",
        ROOT / "constraints.txt",
        f"{ROOT}[dev]",
        "async-timeout",
    )
    for ours in packages.glob("fleetprof*"):
        if not ours.name.endswith(".dist-info"):
            shutil.rmtree(ours)
    (packages / "src.pth").write_text("/src/orchestrator\n/src/workers\n/src/protos\n")
    (packages / "bin").rename(venv / "bin")
    for script in (venv / "bin").iterdir():
        script.write_bytes(re.sub(rb"\A#!.*", b"#!/opt/venv/bin/python", script.read_bytes()))
    (venv / "bin/python").symlink_to(f"/usr/bin/{name}")
    (venv / "pyvenv.cfg").write_text("home = /usr/bin\n")
    # Bytecode is the same on every processor, and compiling it under emulation takes minutes.
    subprocess.run([compiler, "-m", "compileall", "-q", root / "usr/lib" / name], capture_output=True)


def _add_pythons(root):
    flags = ["--yes", "--override-channels", "--channel=conda-forge", "--platform=linux-aarch64", "--no-pyc"]
    for version in PYTHONS:
        package = f"python-freethreading={version[:-1]}" if version.endswith("t") else f"python={version}"
        inside = f"opt/tools/python{version}"
        where = [f"--prefix={root / inside}", f"--relocate-prefix=/{inside}"]
        run(require_program("micromamba"), "create", *where, *flags, package)


def _make_boot_files(root, folder):
    shutil.copy(next(root.glob("boot/vmlinuz-*")), folder / "kernel")
    with tempfile.TemporaryDirectory() as name:
        first = Path(name)
        for empty in ("bin", "dev", "root"):
            (first / empty).mkdir()
        shutil.copy(root / "bin/busybox", first / "bin")
        for number, module in enumerate(_MODULES):
            for file in root.glob(f"lib/modules/**/{module}.ko"):
                shutil.copy(file, first / f"{number}.ko")
        (first / "init").write_text(_ROOT_INIT)
        (first / "init").chmod(0o755)
        run("sh", "-c", 'find . | cpio --create --format=newc >"$0"', folder / "initramfs", cwd=first)


def machine_files():
    def make(folder):
        root, work = folder / "root", folder / "work"
        _unpack_debian(root, work)
        _add_environment(root)
        _add_pythons(root)
        _make_boot_files(root, folder)
        run(require_program("mke2fs"), "-q", "-t", "ext4", "-d", root, folder / "disk", "8G")
        shutil.rmtree(root), shutil.rmtree(work)

    inputs = f"{_PACKAGES}{PYTHONS}{_ROOT_INIT}{(ROOT / 'constraints.txt').read_text()}"
    return cached(f"arm64-{zlib.crc32(inputs.encode()):x}", make)


def run_inside(command, folder, *, fetch=None, output=subprocess.PIPE, own_clock=False):
    """The command's status, and its output. Of what it writes, only the checkout's folder `fetch` is kept.

    With `own_clock`, time passes by the instruction, so samplers keep their rates. It then has one core.
    """
    files, qemu = machine_files(), require_program("qemu-system-aarch64")
    after = f"echo {shlex.quote(_DONE)}$?" + (f"; tar -cf /dev/vdb {shlex.quote(fetch)}" if fetch else "")
    script = _INIT.format(command=f"{{ {shlex.join(command)}; {after}; }}")
    (folder / ".init").write_text(f"{script}sync; busybox poweroff -f\n")
    listed = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    tag = sysconfig.get_python_version().replace(".", "")
    run(
        sys.executable,
        "-m",
        "compileall",
        "-q",
        "orchestrator",
        "workers",
        "protos",
        "tests/support",
        cwd=ROOT,
    )
    with tarfile.open(folder / "checkout", "w") as archive:
        archive.add(folder / ".init", ".init")
        for name in subprocess.check_output(listed, cwd=ROOT, text=True).split("\0")[:-1]:
            path = ROOT / name
            for each in filter(Path.exists, [path, *path.parent.glob(f"__pycache__/{path.stem}.*{tag}.pyc")]):
                archive.add(each, each.relative_to(ROOT))
    os.truncate(folder / "checkout", 2**28)
    # The last of these devices is the first that the kernel finds.
    drives = [f"file={folder / 'checkout'}", f"file={files / 'disk'},snapshot=on"]
    argv = [qemu, "-M", "virt", "-cpu", "cortex-a72", "-m", "4G", "-nic", "none", "-no-reboot"]
    argv += [
        "-display",
        "none",
        "-serial",
        "stdio",
        "-kernel",
        files / "kernel",
        "-initrd",
        files / "initramfs",
    ]
    argv += ["-append", "console=ttyAMA0 quiet panic=-1 mitigations=off"]
    argv += ["-icount", "shift=0,sleep=off"] if own_clock else ["-smp", "2"]
    for number, drive in enumerate(drives):
        argv += ["-drive", f"{drive},format=raw,if=none,id=d{number}"]
        argv += ["-device", f"virtio-blk-device,drive=d{number}"]
    said = subprocess.run(argv, stdin=subprocess.DEVNULL, stdout=output, text=True, check=True).stdout or ""
    if fetch:
        run("tar", "-xf", folder / "checkout", "-C", ROOT, fetch)
    status = re.search(rf"{_DONE}(\d+)", said)
    return int(status[1]) if status else None, said


if __name__ == "__main__":
    wanted, rest = (sys.argv[2], sys.argv[3:]) if sys.argv[1] == "--fetch" else (None, sys.argv[1:])
    with tempfile.TemporaryDirectory() as scratch:
        run_inside(rest, Path(scratch), fetch=wanted, output=None)
