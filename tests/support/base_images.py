"""Stand-ins for the images that our Dockerfile and Compose file start from, so that no registry is needed.

They are made once, from Debian's and conda-forge's packages, and kept in .tools/images. Everything is
downloaded here, by the machine's own package clients. No container ever has a route out.
"""

import fcntl
import os
import re
import shutil
import subprocess
import tomllib
import zlib
from pathlib import Path

from fleetprof_workers.probe.kinds.memory import builds, prepare
from support.containers import ROOT
from support.processes import TARGETS, require, require_program

CACHE = ROOT / ".tools" / "images"
# As in the Dockerfile.
PYTHON, DEBIAN = re.search(
    r"(?m)^FROM python:([\d.]+)-slim-(\w+)", (ROOT / "Dockerfile").read_text()
).groups()
REDIS = re.search(r"image: redis:([\d.]+)-alpine", (ROOT / "docker-compose.yml").read_text())[1]
# Of the checkout, for a build. Other tests may write to the caches during the copy.
NOT_COPIED = shutil.ignore_patterns(
    ".git", ".venv", ".tools", ".env", "node_modules", ".*_cache", ".hypothesis", "__pycache__", "dist"
)


def run(*argv, **options):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]


def cached(name, make):
    folder, unfinished = CACHE / name, CACHE / f"{name}.part"
    CACHE.mkdir(parents=True, exist_ok=True)
    # Two test files that run at the same time may need the same folder.
    with open(CACHE / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not folder.exists():
            shutil.rmtree(unfinished, ignore_errors=True)
            make(unfinished)
            unfinished.rename(folder)
    return folder


def debian():
    """It has gdb already, and no sources, since `apt-get` in the Dockerfile can't download anything."""

    def make(folder):
        debootstrap = [require_program("debootstrap"), "--variant=minbase", "--include=gdb"]
        run("unshare", "--mount", *debootstrap, DEBIAN, folder)
        (folder / "etc/apt/sources.list").write_text("")
        shutil.rmtree(folder / "var/cache/apt/archives")

    return cached(f"debian-{DEBIAN}", make)


def small_python(*, with_shell):
    """The system's Python with its libraries, /app/replica.py, and perhaps a shell."""

    def make(folder):
        python = Path(os.path.realpath(require(shutil.which("python3", path="/usr/bin"), "/usr/bin/python3")))
        library = Path("/usr/lib") / python.name
        unneeded = shutil.ignore_patterns("test", "config-*", "sitecustomize.py")
        shutil.copytree(library, folder / library.relative_to("/"), ignore=unneeded)
        programs = [python, *map(Path, ["/bin/sh", "/bin/sleep", "/usr/bin/readlink"] if with_shell else [])]
        linked = subprocess.check_output(["ldd", *programs, *library.glob("lib-dynload/*.so")], text=True)
        for file in {*programs, *map(Path, re.findall(r"\s(/\S+) \(0x", linked))}:
            run("install", "-D", file, folder / file.relative_to("/"))
        (folder / "usr/bin/python3").symlink_to(python.name)
        for empty in ("etc", "proc", "sys", "dev"):
            (folder / empty).mkdir()
        run("install", "-D", "--target-directory", folder / "app", TARGETS / "replica.py")

    return cached(f"small-python-{'shell' if with_shell else 'bare'}", make)


def usr_local(package, *others):
    """A conda environment that works at /usr/local."""

    def make(folder):
        flags = [
            "--yes",
            "--override-channels",
            "--channel",
            "conda-forge",
            "--relocate-prefix",
            "/usr/local",
        ]
        run(require_program("micromamba"), "create", "--prefix", folder, *flags, package, *others)

    return cached(package.replace("=", "-"), make)


def image_python():
    return usr_local(f"python={PYTHON}", "pip")


def wheels():
    """All that the Dockerfile's `pip install` and `fleetprof-prepare-memray` would download."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    wanted = [*project["project"]["dependencies"], *project["build-system"]["requires"]]
    constraints = ROOT / "constraints.txt"

    def make(folder):
        # The image's own pip, since an environment that uv made has none.
        pip = [image_python() / "bin/python", "-m", "pip"]
        download = [*pip, "download", "--only-binary=:all:", "--dest", folder]
        run(*download, "-c", constraints, *wanted)
        for python in prepare._DEFAULT_PYTHONS:
            run(*download, "--python-version", python, "--no-deps", f"memray=={builds.own_version()}")

    return cached(f"wheels-{zlib.crc32(f'{wanted}{constraints.read_text()}'.encode()):x}", make)


def musl_python():
    """A root file system with only musl and a CPython, which is built from Debian's source package."""

    def make(folder):
        require_program("musl-gcc")
        work = folder / "work"
        for name in ("lists/partial", "parts"):
            (work / name).mkdir(parents=True)
        # The machine's own Debian mirror, as a source of source packages.
        listed = subprocess.check_output(
            ["apt-get", "indextargets", "--format", "deb-src $(REPO_URI) $(RELEASE) main", "Label: Debian"],
            text=True,
        )
        (work / "sources.list").write_text(require(listed.partition("\n")[0], "a Debian mirror"))
        own = {
            "Etc::SourceList": "sources.list",
            "Etc::SourceParts": "parts",
            "State::Lists": "lists",
            "Cache": ".",
        }
        apt = ["apt-get", *(f"-oDir::{key}={work / name}" for key, name in own.items())]
        run(*apt, "update")
        system = os.path.basename(os.path.realpath("/usr/bin/python3"))
        run(*apt, "source", "--download-only", system, cwd=work)
        run("tar", "-xf", *work.glob("*.orig.tar.?z"), "--strip-components=1", cwd=work)
        # musl-gcc reports Debian's multiarch name, which `configure` finds to contradict musl.
        (work / "cc").write_text('#!/bin/sh\n[ "$1" = --print-multiarch ] || exec musl-gcc "$@"\n')
        (work / "cc").chmod(0o755)
        # The only extension module that the targets need.
        (work / "Modules/Setup.local").write_text("select selectmodule.c\n")
        # Shared, as Alpine's is.
        run("./configure", "--enable-shared", "--prefix=/usr", f"CC={work}/cc", "OPT=-O1 -DNDEBUG", cwd=work)
        run("make", f"-j{os.cpu_count()}", "python", cwd=work)
        shutil.copytree(work / "Lib", folder / "usr/lib" / system, ignore=shutil.ignore_patterns("test"))
        (folder / "usr/lib" / system / "lib-dynload").mkdir()
        (loader,) = Path("/lib").glob("ld-musl-*.so.1")
        for source, place in (
            (work / "python", f"usr/bin/{system}"),
            (work / f"lib{system}.so.1.0", f"usr/lib/lib{system}.so.1.0"),
            (loader, f"lib/{loader.name}"),
        ):
            run("install", "-D", "--strip", source, folder / place)
        (folder / "usr/bin/python").symlink_to(system)
        shutil.rmtree(work)

    return cached("musl-python", make)
