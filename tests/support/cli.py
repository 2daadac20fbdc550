"""Running the CLI inside the test's process, which saves starting a Python for each call.

Use `Service.cli` instead for anything that depends on the CLI's own process: signals, terminals, launched
commands, and the entry point.
"""

import contextlib
import io
import os
import subprocess
import sys
from unittest import mock

from fleetprof.cli import app
from fleetprof.cli.output.terminal import JsonMode
from support.processes import clean_environment


def call_cli(service, *arguments, env=None, input="", cwd="."):
    argv = ["fleetprof", *map(str, arguments)]
    stdin, stdout, stderr = (
        io.TextIOWrapper(io.BytesIO(data), "utf-8") for data in (input.encode(), b"", b"")
    )
    with (
        mock.patch.dict(os.environ, clean_environment(**{**service.environment, **(env or {})}), clear=True),
        mock.patch.multiple(sys, argv=argv, stdin=stdin, stdout=stdout, stderr=stderr),
        mock.patch.object(JsonMode, "enabled", False),
        mock.patch.object(app, "raise_on_termination"),
        contextlib.chdir(cwd),
    ):
        try:
            app.run()
        except SystemExit as ending:
            status = ending.code
    return subprocess.CompletedProcess(
        argv, status, *(out.detach().getvalue().decode() for out in (stdout, stderr))
    )
