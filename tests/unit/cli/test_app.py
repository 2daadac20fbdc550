import subprocess
import sys

import pytest

SERVER_LIBRARIES = {"grpc", "google.protobuf", "redis", "rq", "fastapi"}


def modules_loaded_by(*arguments):
    code = "import atexit, sys; atexit.register(lambda: print(*sys.modules)); import fleetprof.__main__"
    printed = subprocess.check_output([sys.executable, "-c", code, *arguments], text=True)
    return set(printed.splitlines()[-1].split())


@pytest.mark.parametrize(
    ("command", "unneeded"),
    [
        ([], {"bs4"}),
        (["cpu"], {"bs4", "click", "httpx", "psutil", "fleetprof.cli.commands.ps", "fleetprof.formats"}),
        (["exec"], {"httpx"}),
    ],
)
def test_a_command_imports_only_what_it_needs(command, unneeded):
    assert modules_loaded_by(*command, "--help") & (SERVER_LIBRARIES | unneeded) == set()


def test_new_rows_in_the_tables_become_commands_and_flags():
    code = """
import pydantic, typer
from fleetprof.model import kinds, options
permission = kinds.Permission("allow_disk", "Disk dumps", "they are slow")
kinds.KINDS["disk"] = kinds.KindSpec("Disk", "bytes", "dump", "Files.", permission)
options.Switches = pydantic.create_model("Switches", __base__=options.Switches, deep_scan=(bool, False))
options.OPTIONS["deep_scan"] = options.Option("Deep", "Scan more.", ("disk",))
from fleetprof.cli.app import app
commands = typer.main.get_command(app).commands
for name in ("disk", "cpu", "up"):
    print(*(flag for parameter in commands[name].params for flag in parameter.opts))
"""
    disk, cpu, up = map(
        str.split, subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()
    )
    assert ("--deep-scan" in disk, "--deep-scan" in cpu, "--allow-disk" in up) == (True, False, True)
