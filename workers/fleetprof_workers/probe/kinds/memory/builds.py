"""Chooses the memray for a target: the agent's own, a prepared build, or the target's own."""

import os
import re
import shlex
import sysconfig
from contextlib import suppress
from functools import cache
from importlib import metadata, util
from pathlib import Path
from typing import NamedTuple

from fleetprof.common.errors import FleetprofError
from fleetprof.model.codes import ErrorCode
from fleetprof_workers.probe.kinds.memory.folders import default_memray_dir, user_memray_dir
from fleetprof_workers.probe.linux import elf, memory_files, procfs
from fleetprof_workers.probe.process.interpreter import is_free_threaded
from fleetprof_workers.probe.process.target import TargetProcess
from fleetprof_workers.probe.settings import ProbeSettings
from fleetprof_workers.probe.wording import worded

_AS_AGENT = ", as the agent's user"
PREPARE = "fleetprof-prepare-memray"
OLDEST_PYTHON = (3, 9)
# The Python modules that a Tracker needs.
_MODULES = (
    "memray",
    "memray._destination",
    "memray._ipython",
    "memray._metadata",
    "memray._stats",
    "memray._thread_name_interceptor",
    "memray._version",
)
_SITE_PACKAGES = re.compile(r" (/.*?/(?:site|dist)-packages)/")


class Build(NamedTuple):
    """The memray that is sent to a target. It is empty if the target will import its own."""

    sources: dict[str, str]
    # Descriptors of read-only copies, with the extension module last.
    libraries: list[int]


def own_package() -> Path:
    spec = util.find_spec("memray")
    if spec is None or spec.origin is None:
        raise FleetprofError(
            ErrorCode.TOOL_MISSING,
            "memray is not installed in the agent's environment.",
            "Install fleetprof there again, with its dependencies.",
        )
    return Path(spec.origin).parent


@cache
def own_version() -> str:
    own_package()
    return metadata.version("memray")


def series() -> str:
    """memray's major and minor version. Only a memray of the same series can read a capture file."""
    return ".".join(own_version().split(".")[:2])


def prepared_folder(memray_dir: Path, python: str) -> Path:
    return memray_dir / series() / python


def extension_in(package: Path, python: str) -> Path | None:
    pattern = f"_memray.cpython-{python.replace('.', '')}-{os.uname().machine}-linux-gnu.so"
    return next(package.glob(pattern), None)


def _prepared_packages(settings: ProbeSettings, python: str) -> list[Path]:
    """`python` can be a glob. A shell without FLEETPROF_DATA_DIR prepares in the user's folder."""
    folders = [settings.memray_dir or default_memray_dir()]
    if folders == [default_memray_dir()]:
        folders.append(user_memray_dir())
    return [package for folder in folders for package in folder.glob(f"{series()}/{python}/memray")]


def available_pythons(settings: ProbeSettings) -> list[str]:
    prepared = _prepared_packages(settings, "*")
    found = {path.parent.name for path in prepared if extension_in(path, path.parent.name)}
    return sorted(found | {sysconfig.get_python_version()}, key=lambda python: (len(python), python))


def locate(settings: ProbeSettings, target: TargetProcess) -> Path | None:
    """Returns the extension module to send, or None if the target's own memray is compatible."""
    mapped = procfs.maps(target.pid)
    python = ".".join(map(str, target.version))
    if is_free_threaded(target.pid):
        raise FleetprofError(
            ErrorCode.TARGET_UNSAFE,
            f"Pid {target.pid} runs a free-threaded Python, which can deadlock when memray starts or stops.",
            "To profile its memory, run it on a Python with the GIL.",
        )
    if target.version < OLDEST_PYTHON:
        raise FleetprofError(
            ErrorCode.MEMRAY_UNAVAILABLE,
            f"Pid {target.pid} runs Python {python}, for which memray {series()} doesn't exist.",
            f"Run it on Python 3.9 or later; `{PREPARE}` has builds for those.",
        )
    if "/ld-musl-" in mapped:
        raise FleetprofError(
            ErrorCode.MEMRAY_UNAVAILABLE,
            f"Pid {target.pid} uses the musl C library, as on Alpine. `{PREPARE}` has only builds for glibc.",
            "Run it in an image with glibc, such as python:slim.",
        )
    for package in (own_package(), *_prepared_packages(settings, python)):
        if extension := extension_in(package, python):
            return extension
    installed = _installed_versions(target, python, mapped)
    if any(version.startswith(series() + ".") for version in installed):
        return None
    command = f"{PREPARE} {python}"
    if (folder := settings.memray_dir or default_memray_dir()) != user_memray_dir():
        command += f" --memray-dir {shlex.quote(str(folder))}"
    other = f" Its own memray is {installed[0]}, and the agent reads only {series()}." if installed else ""
    raise FleetprofError(
        ErrorCode.MEMRAY_UNAVAILABLE,
        f"Pid {target.pid} runs Python {python}, and node {settings.node_id} has no memray for that.{other}",
        f"Run `{command}` on that node{worded(_AS_AGENT)}. Nothing needs a restart.",
    )


def _installed_versions(target: TargetProcess, python: str, mapped: str) -> list[str]:
    """Looks for memray's dist-info folder near the interpreter, the script and the loaded extensions."""
    programs = target.arguments[:2]
    with suppress(OSError):
        programs.append(os.readlink(f"/proc/{target.pid}/exe"))
    folders = [
        f"{os.path.dirname(program)}/../lib/python{python}/site-packages"
        for program in programs
        if "/" in program
    ]
    versions = []
    for folder in dict.fromkeys(folders + _SITE_PACKAGES.findall(mapped)):
        start = "root" if folder.startswith("/") else "cwd"
        with suppress(OSError):
            names = os.listdir(f"/proc/{target.pid}/{start}/{folder}")
            versions += re.findall(r"(?m)^memray-(\d[\w.]{0,20})\.dist-info$", "\n".join(names))
    return versions


@cache
def injector() -> int:
    """A descriptor of memray's injector library. It uses Python's stable ABI, so it suits every version."""
    return _sealed_copy(next(own_package().glob("_inject*.so")))


@cache
def load(extension: Path | None) -> Build:
    """Cached for the agent's life, so that all targets share the pages of one copy."""
    if extension is None:
        return Build({}, [])
    site = extension.parent.parent
    sources = {}
    for name in _MODULES:
        path = site / name.replace(".", "/")
        file = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
        sources[name] = file.read_text("utf-8")
    return Build(sources, [_sealed_copy(path) for path in [*sorted(site.glob("memray.libs/*")), extension]])


def _sealed_copy(library: Path) -> int:
    """A read-only copy, without debug information. A target could reopen the real file for writing."""
    fd = memory_files.create("fleetprof-memray", sealable=True)
    try:
        with open(library, "rb") as file:
            for segment in elf.segments(lambda at, size: os.pread(file.fileno(), size, at)):
                if segment.kind == elf.PT_LOAD:
                    os.pwrite(fd, os.pread(file.fileno(), segment.file_bytes, segment.offset), segment.offset)
        memory_files.seal(fd)
    except BaseException:
        os.close(fd)
        raise
    return fd
