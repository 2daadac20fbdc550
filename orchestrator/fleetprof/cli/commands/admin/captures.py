"""`fleetprof captures`."""

from typing import Annotated, Literal

import typer

from fleetprof.cli.connection import connect
from fleetprof.cli.inputs import arguments
from fleetprof.cli.output import terminal


def captures(
    state: Annotated[Literal["on", "off"] | None, typer.Argument(help="Without it, say which it is.")] = None,
    as_json: arguments.AsJson = False,
) -> None:
    """Switch all new captures off or on. Results stay readable."""
    with connect() as connection:
        if state:
            enabled = connection.json("PUT", "/captures", body={"enabled": state == "on"})["enabled"]
        else:
            enabled = connection.json("GET", "/service")["captures_enabled"]
    if as_json:
        terminal.print_json({"enabled": enabled})
    else:
        terminal.say(f"Captures are {'on' if enabled else 'off'}.")
