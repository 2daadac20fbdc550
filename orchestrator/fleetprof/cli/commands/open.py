"""`fleetprof open`, and the sign-in link that `up` and `demo` print."""

import os
import sys
import webbrowser
from typing import Annotated

import typer

from fleetprof.cli.backends import find_job, running_service
from fleetprof.cli.connection import CliClient, connect
from fleetprof.cli.direct import kept
from fleetprof.cli.direct.job import DirectJob
from fleetprof.cli.inputs import arguments
from fleetprof.cli.output import terminal
from fleetprof.client.config import Address
from fleetprof.client.plain import Json
from fleetprof.common.errors import FleetprofError

_OPEN_MINUTES = 5
# Long enough to start a target and come back, but likely to expire before the terminal's output is shared.
_START_MINUTES = 15


def open_page(
    id: Annotated[
        str | None,
        typer.Argument(metavar="[ID]", help="A profile or a batch. Default: the list of processes."),
    ] = None,
    no_browser: Annotated[bool, typer.Option("--no-browser", help="Only print the link.")] = False,
    as_json: arguments.AsJson = False,
) -> None:
    """Open the web page, with a link that signs you in once. Without a service, a capture's own page.

    Examples:
      fleetprof open
      fleetprof open ID --no-browser
    """
    job = None if id is None else find_job(id)
    if job is None and not running_service() and (newest := next(kept.every_capture(), None)):
        job = DirectJob(newest, newest.record)
    if isinstance(job, DirectJob):
        link, note = {"url": job.page().as_uri()}, "The page is one file, which you can send to anyone."
    else:
        link = _link(connect(), _OPEN_MINUTES, job.record.web_url if job else None)
        note = f"It signs one browser in as you, within {_OPEN_MINUTES} minutes."
        note += " To share it, leave out #sign-in=…"
    terminal.finish_if_json(link)
    terminal.say(link["url"])
    terminal.note(note)
    if not no_browser and terminal.out.is_terminal and _has_desktop():
        webbrowser.open(link["url"])


def announce_web_page(address: Address) -> None:
    """The link gives admin rights, so it is printed only to a terminal and never to a log."""
    if not sys.stdout.isatty():
        terminal.say("For the web page, `fleetprof open` gives a link that signs you in.")
        return
    try:
        with CliClient(address) as client:
            link = _link(client, _START_MINUTES)
    except FleetprofError as error:
        terminal.note(f"No sign-in link could be made: {error.detail} Try `fleetprof open`.", "yellow")
        return
    terminal.say(f"Web page: {link['url']}", "bold")
    terminal.say(f"  It signs you in once, within {_START_MINUTES} minutes. `fleetprof open` gives another.")


def _link(client: CliClient, minutes: int, page: str | None = None) -> Json:
    link: Json = client.json("POST", "/session/links", body={"duration": minutes * 60})
    return {**link, "url": f"{page}#{link['url'].partition('#')[2]}"} if page else link


def _has_desktop() -> bool:
    """Without a desktop, Python would start a text browser, which can't run the page."""
    return sys.platform != "linux" or any(map(os.environ.get, ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")))
