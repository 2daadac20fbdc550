import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import psutil
import pytest

from support.ordinary import run_as_ordinary_user, world_writable_folder
from support.processes import clean_environment, script

ROOT = Path(__file__).parents[2]
README = ROOT / "README.md"


@pytest.fixture
def installed():
    """A folder with the wheel in `venv`, and an `application` whose packages have our source roots' names.

    The dependencies are borrowed from this environment, without its link to the checkout.
    """
    with world_writable_folder() as folder:
        build = [script("hatchling"), "build", "-t", "wheel", "-d", folder]
        subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
        [wheel] = folder.glob("*.whl")
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
        [packages] = folder.glob("venv/lib/python*/site-packages")
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(packages)
            tops = {name.split("/")[0] for name in archive.namelist() if ".dist-info" not in name}
        assert tops == {"fleetprof", "fleetprof_workers", "fleetprof_protos"}
        # As pip does. The ordinary user can't write the bytecode, so every part would compile it again.
        subprocess.run([sys.executable, "-m", "compileall", "-q", packages], check=True)
        (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
        (folder / "venv/bin/py-spy").symlink_to(script("py-spy"))
        for name in ("workers", "protos", "orchestrator"):
            (folder / "application" / name).mkdir(parents=True)
            (folder / "application" / name / "__init__.py").write_text("raise ImportError('not fleetprof')")
        yield folder


def test_the_demo_finds_its_faults_from_a_wheel_and_without_root(installed, processes):
    processes.take_turn()
    with world_writable_folder() as home:

        def python(*arguments):
            argv = [installed / "venv/bin/python", *arguments]
            return run_as_ordinary_user(argv, home, PYTHONPATH=installed / "application")

        assert python("-c", "import fleetprof; print(fleetprof.__file__)").stdout.startswith(str(installed))
        done = python("-m", "fleetprof", "demo")
        assert done.returncode == 0, done.stdout + done.stderr
        for found in (
            "slow function: dedupe_customers",
            "past spike: rebuild_search_index",
            "holder: shop.RECEIPTS",
            "leak: render_receipt",
            "hang: ask_payment_gateway",
            "stuck tasks: fetch_price",
        ):
            assert f"Found the {found}" in done.stdout
        [report] = home.iterdir()
        assert "dedupe_customers" in report.read_text()
        left = [p for p in psutil.process_iter(["cwd"]) if (p.info["cwd"] or "").startswith(str(home))]
        assert left == []


@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    "source", [pytest.param("wheel", marks=pytest.mark.long), pytest.param("git", marks=pytest.mark.ci)]
)
def test_the_readmes_install_and_first_command(source, tmp_path, processes):
    """The README installs from the checkout. Here that is a built wheel, or its git URL."""
    install, first = re.search(r"(?m)^(pipx install) \S+ .*\n(fleetprof [^#]*)", README.read_text()).groups()
    package = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        subprocess.run([script("hatchling"), "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True)
        [package] = tmp_path.glob("*.whl")
    folders = {f"PIPX_{name}": tmp_path / name for name in ("HOME", "BIN_DIR", "MAN_DIR")}
    env = clean_environment(**folders, FLEETPROF_DATA_DIR=tmp_path, PIP_CONSTRAINT=ROOT / "constraints.txt")
    subprocess.run([script("pipx"), *install.split()[1:], package], env=env, check=True, cwd=tmp_path)

    pid = processes.target("split", favoured=True).pid
    command = [*first.replace("4242", str(pid)).split(), "-d", "1s"]
    # No Redis is on this PATH.
    answer = subprocess.check_output(command, env=env | {"PATH": str(tmp_path / "BIN_DIR")}, text=True)
    assert answer.startswith("seventy (targets/split.py:5) takes")
    shutil.rmtree(tmp_path / "HOME")
