"""`fleetprof exec`."""

import os
import signal
from typing import Annotated

import typer


def execute(command: Annotated[list[str], typer.Argument(metavar="-- COMMAND")]) -> None:
    """Run a command so that its Python processes, forks included, can be profiled without root.

    Under Yama (Ubuntu's default) a process must opt in. This lets only the same user's processes attach.

    Example:
      fleetprof exec -- gunicorn app:wsgi
    """
    from fleetprof.cli.capture.launcher import cannot_run, profilable_environment
    from fleetprof.common.linux import allow_profiling

    allow_profiling()
    # Python ignores these, and an ignored signal stays ignored across exec.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, profilable_environment())
    except OSError as error:
        raise cannot_run(command, error) from error
