"""`fleetprof demo`."""

from typing import Annotated

import typer


def demo(
    keep: Annotated[
        bool, typer.Option("--keep", help="Keep the service and the shop running afterwards.")
    ] = False,
) -> None:
    """Start a private service and a sample web shop with planted faults, and find them."""
    from fleetprof.cli.demo import tour

    raise typer.Exit(0 if tour.run(keep=keep) else 1)
