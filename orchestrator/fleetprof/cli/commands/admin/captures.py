"""`fleetprof captures`."""

from typing import Annotated, Literal

import typer

from fleetprof.cli.connection import connect
from fleetprof.cli.inputs import arguments
from fleetprof.cli.output import terminal


def captures(
    state: Annotated[
        Literal["on", "off"] | None, typer.Argument(help="Default: show the current state.")
    ] = None,
    as_json: arguments.AsJson = False,
) -> None:
    """Switch all new captures off or on. Results stay readable."""
    client = connect()
    if state:
        enabled = client.json("PUT", "/captures", body={"enabled": state == "on"})["enabled"]
    else:
        enabled = client.json("GET", "/service")["captures_enabled"]
    terminal.print_json_or_text({"enabled": enabled}, f"Captures are {'on' if enabled else 'off'}.")
