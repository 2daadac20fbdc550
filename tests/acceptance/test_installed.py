import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

from support.processes import clean_environment, script

ROOT = Path(__file__).parents[2]


def test_the_demo_works_from_a_wheel_beside_an_application_with_the_same_package_names(tmp_path):
    """The dependencies are borrowed from this environment, without its link to the checkout."""
    subprocess.run(
        [script("hatchling"), "build", "-t", "wheel", "-d", tmp_path],
        cwd=ROOT,
        check=True,
        capture_output=True,
    )
    [wheel] = tmp_path.glob("*.whl")
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    [packages] = tmp_path.glob("venv/lib/python*/site-packages")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(packages)
        tops = {name.split("/")[0] for name in archive.namelist() if ".dist-info" not in name}
    assert tops == {"fleetprof", "fleetprof_workers", "fleetprof_protos"}
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    (tmp_path / "venv/bin/py-spy").symlink_to(script("py-spy"))
    application = tmp_path / "application"
    for name in ("workers", "protos", "orchestrator"):
        (application / name).mkdir(parents=True)
        (application / name / "__init__.py").write_text("raise ImportError('the application has its own')")

    def python(*arguments):
        argv = [tmp_path / "venv/bin/python", *arguments]
        env = clean_environment(PYTHONPATH=application)
        return subprocess.run(argv, cwd=application, env=env, capture_output=True, text=True, timeout=170)

    assert python("-c", "import fleetprof; print(fleetprof.__file__)").stdout.startswith(str(packages))
    done = python("-m", "fleetprof", "demo")
    assert (done.returncode, done.stdout.count("Found the")) == (0, 3), done.stdout + done.stderr
