"""The distribution fleetprof-client."""

import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import uuid
import zipfile
from pathlib import Path

import pytest

from support.processes import clean_environment, script

ROOT = Path(__file__).parents[2]
PROJECT = ROOT / "packaging" / "client"
DEPENDENCIES = tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["dependencies"]
EVERY_NAME = "import fleetprof; [getattr(fleetprof, name) for name in fleetprof.__all__]"
LAGS = """
import asyncio, sys, time
from pathlib import Path
from fleetprof import AsyncClient, watch_lag
def hold_up_the_loop():
    time.sleep(0.5)
async def main():
    async with AsyncClient() as client, watch_lag(0.1, 0.3, directory="lag"), asyncio.timeout(60):
        assert (await client.health()).apis and (await client.nodes()).items
        hold_up_the_loop()
        while not list(Path("lag").glob("*.svg")):
            await asyncio.sleep(0.1)
asyncio.run(main())
"""


def run(*argv, **options):
    done = subprocess.run(list(map(str, argv)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source distribution, as `python -m build` does."""
    folder = tmp_path_factory.mktemp("dist")
    run(script("hatchling"), "build", "-t", "sdist", "-d", folder, cwd=PROJECT)
    shutil.unpack_archive(next(folder.glob("*.tar.gz")), folder / "source", filter="data")
    run(script("hatchling"), "build", "-t", "wheel", "-d", folder, cwd=next(folder.glob("source/*")))
    return next(folder.glob("*.whl"))


def test_it_has_every_public_name_and_says_what_else_to_install(wheel, tmp_path):
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
        assert "fleetprof/py.typed" in archive.namelist()
    # Without `site`, the checkout's own package is out of reach.
    env = clean_environment(PYTHONPATH=f"{tmp_path}:{sysconfig.get_path('purelib')}")
    run(sys.executable, "-S", "-c", f"{EVERY_NAME}; import fleetprof.lag.capturer", env=env)
    for arguments in (["-m", "fleetprof"], ["-m", "fleetprof.api"], ["-c", "import fleetprof.store.jobs"]):
        failed = subprocess.run([sys.executable, "-S", *arguments], env=env, capture_output=True, text=True)
        assert "is not in fleetprof-client" in failed.stderr and "pip install ." in failed.stderr


def size_of(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file() and not path.is_symlink())


def git_url(folder):
    """Of a copy of the sources, so that it has changes that are not committed yet."""
    for part in ("orchestrator", "packaging"):
        shutil.copytree(ROOT / part, folder / part, ignore=shutil.ignore_patterns("__pycache__"))
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init"], ["add", "."], ["commit", "-m", "copy"]):
        run(*git, *command)
    return f"git+{folder.as_uri()}#subdirectory=packaging/client"


@pytest.mark.long
@pytest.mark.timeout(600)
@pytest.mark.parametrize("source", ["wheel", "git", "oldest"])
def test_it_installs_beside_an_old_rq_and_runs_the_examples(source, wheel, service, processes, tmp_path):
    """It needs a package index."""
    python = tmp_path / "venv" / "bin" / "python"
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    run(python, "-m", "pip", "install", "rq<2")
    size = size_of(tmp_path / "venv")
    oldest = [re.sub(r">=([\d.]+).*", r"==\1", each) for each in DEPENDENCIES] * (source == "oldest")
    run(python, "-m", "pip", "install", git_url(tmp_path / "clone") if source == "git" else wheel, *oldest)
    run(python, "-m", "pip", "check")
    added = size_of(tmp_path / "venv") - size
    print(f"{source}: {added / 1e6:.1f} MB")
    assert added < 20e6
    assert run(python, "-c", "import rq; print(rq.VERSION)").startswith("1.")

    options = {"cwd": tmp_path, "env": clean_environment(**service.environment)}
    stable, canary = (f"track={uuid.uuid4().hex}" for _ in range(2))
    pid = processes.target("replica", stable, env={"FLEETPROF_LABELS": stable}).pid
    processes.target("replica", "extra", env={"FLEETPROF_LABELS": canary})
    example = re.search(r"```python\n(.*?)```", (ROOT / "docs" / "client.md").read_text(), re.DOTALL)[1]
    example = (
        example.replace("4242", str(pid)).replace("train.py", stable).replace("duration=5", "duration=1")
    )
    assert "price" in run(python, "-W", "error", "-c", f"{EVERY_NAME}\n{example}", **options)
    argv = [python, ROOT / "examples" / "canary.py", stable, canary, "--seconds", "3"]
    assert "recompute_cache" in subprocess.run(argv, capture_output=True, text=True, **options).stdout
    run(python, "-c", LAGS, **options)
