"""`fleetprof list`."""

from typing import Annotated

import typer

from fleetprof.cli.backends import running_service
from fleetprof.cli.direct import kept
from fleetprof.cli.direct.history import kept_history
from fleetprof.cli.inputs import arguments
from fleetprof.cli.output import terminal
from fleetprof.cli.output.listings import print_page
from fleetprof.cli.reach.flags import Direct
from fleetprof.client.config import Address
from fleetprof.client.plain import Json, checked_id, id_of
from fleetprof.common.text import plural
from fleetprof.model.codes import WarningCode
from fleetprof.model.kinds import KINDS


def history(
    batches: Annotated[bool, typer.Option("--batches", help="List batches instead of profiles.")] = False,
    status: Annotated[
        str | None, typer.Option(help="queued, running, finished, failed or cancelled.")
    ] = None,
    kind: Annotated[str | None, typer.Option(help=f"One of {', '.join(KINDS)}.")] = None,
    node: Annotated[str | None, typer.Option("--node", "-n", help="Only this node's.")] = None,
    batch: Annotated[str | None, typer.Option(metavar="ID", help="Only this batch's members.")] = None,
    tag: Annotated[list[str] | None, typer.Option("--tag", metavar="K=V", help="Repeatable.")] = None,
    label: arguments.Labels = None,
    pinned: Annotated[bool, typer.Option("--pinned", help="Only pinned ones.")] = False,
    since: Annotated[
        str | None, typer.Option(metavar="TIME", help="Such as 2h, or 2026-03-01T14:00.")
    ] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME")] = None,
    limit: arguments.Limit = 20,
    fields: arguments.Fields = None,
    direct: Direct = False,
    as_json: arguments.AsJson = False,
) -> None:
    """The history of captures, newest first. A batch's members are in the order of node and pid.

    Example:
      fleetprof list --tag release=1.4 --since 2h
    """
    params = {
        "status": status,
        "kind": kind,
        "node_id": node,
        "batch_id": batch and checked_id(batch),
        "tag": tag,
        "label": label,
        "pinned": pinned or None,
        "since": arguments.timestamp(since, "--since"),
        "until": arguments.timestamp(until, "--until"),
        "fields": fields,
    }
    filters = {name for name, value in params.items() if value}
    is_kept_batch = bool(batch and len(batch) >= 8 and kept.find(checked_id(batch)))
    address = None if direct or is_kept_batch else running_service()
    if address:
        page, total = _from_service(address, params, limit, batches=batches)
    else:
        page, total = kept_history(params, limit, batches=batches), None
    empty = "Nothing matches." if filters else "Nothing yet. Try `fleetprof cpu --pid PID`."
    print_page(page, _row, empty, fields, total)
    if not (batches or batch) and any(record.get("batch_id") for record in page["items"]):
        terminal.note("Some are members of batches. --batches lists the batches.")
    if address and kept.has_any():
        terminal.note("--direct lists those that were taken without the service.")


def _from_service(
    address: Address, params: Json, limit: int | None, *, batches: bool
) -> tuple[Json, int | None]:
    """The page, and how many there are in all, if that is known."""
    from fleetprof.cli.connection import connect

    client, of_batch = connect(address), bool(params["batch_id"]) and not batches
    order = "target" if of_batch else None
    page = client.list_all("/batches" if batches else "/profiles", {**params, "order": order}, limit)
    # A batch counts its members by status, so the total is unknown under any other filter.
    filters = {name for name, value in params.items() if value}
    if not (of_batch and page["next_cursor"] and filters <= {"batch_id", "status", "fields"}):
        return page, None
    whole = client.json("GET", f"/batches/{params['batch_id']}")
    return page, whole["counts"][params["status"]] if params["status"] else whole["total"]


def _row(record: Json) -> terminal.Row:
    if "counts" in record:
        target, about = plural(record["total"], "process"), (record["selector"] or {}).get("match")
    else:
        target = f"{record['node_id']}:{record['pid'] or '?'}"
        about = (record["process"] or {}).get("command")
    marks = [mark for mark in ("pinned", "evicted") if record.get(mark)]
    status, how = _ending(record)
    notes = [how, (record["error"] or {}).get("code"), *marks, terminal.format_pairs(record["tags"]), about]
    return {
        "ID": id_of(record),
        "KIND": record["kind"],
        "STATUS": status,
        "TARGET": target,
        ">WHEN": terminal.ago(record["created_at"]),
        "BY": record["submitted_by"],
        "NOTES": "  ".join(filter(None, notes)),
    }


def _ending(record: Json) -> tuple[str, str]:
    """A status and a note. `finished` only says that there is a result, so a more exact word replaces it."""
    status, trigger = record["status"], record["trigger"] or {}
    if trigger.get("type") == "exit":
        return "died" if status == "finished" else status, trigger["detail"]
    if "counts" in record:
        counts = {"failed": record["counts"]["failed"], "exited": record["exited"]}
        note = ", ".join(
            f"{count:,} of {record['total']:,} {what}" for what, count in counts.items() if count
        )
        if status == "finished":
            status = "incomplete" if not record["complete"] else "exited" if counts["exited"] else status
        return status, note
    details = {warning["code"]: warning["detail"] for warning in record["warnings"] if status == "finished"}
    if cause := details.get(WarningCode.TARGET_DIED):
        return "died", cause
    return "exited" if WarningCode.TARGET_EXITED in details else status, ""
