"""`fleetprof list` without a service."""

from datetime import datetime

from fleetprof.cli.direct import kept
from fleetprof.cli.inputs.arguments import mapping
from fleetprof.client.errors import invalid_request
from fleetprof.client.plain import Json
from fleetprof.common.text import shorten


def kept_history(params: Json, limit: int | None, *, batches: bool) -> Json:
    """`params` are those of the API's list."""
    records = []
    for capture in kept.every_capture():
        is_batch = "counts" in capture.record
        if batches:
            records += [capture.record] if is_batch else []
        else:
            records += capture.members if is_batch else [capture.record]
    return as_page([record for record in records if _matches(record, params)], params, limit)


def as_page(items: list[Json], params: Json, limit: int | None) -> Json:
    shown = items[:limit]
    if names := [name.strip() for name in (params.get("fields") or "").split(",") if name.strip()]:
        for item in shown[:1]:
            if unknown := [name for name in names if name not in item]:
                detail = f"`fields`: these items have no field {shorten(unknown[0], 60)!r}."
                raise invalid_request(detail, f"They have: {', '.join(item)}.")
        shown = [{name: item.get(name) for name in names} for item in shown]
    # There are no pages, but this tells that there are more.
    return {"items": shown, "next_cursor": "more" if len(items) > len(shown) else None, "warnings": []}


def _matches(record: Json, params: Json) -> bool:
    labels, created = (
        (record.get("process") or {}).get("labels", {}),
        datetime.fromisoformat(record["created_at"]),
    )
    return (
        all(params[name] in (None, record.get(name)) for name in ("status", "kind", "node_id"))
        and (record.get("batch_id") or "").startswith(params["batch_id"] or "")
        and mapping(params["tag"], "--tag").items() <= record["tags"].items()
        and mapping(params["label"], "--label").items() <= labels.items()
        and (not params["pinned"] or record["pinned"])
        and (not params["since"] or created >= datetime.fromisoformat(params["since"]))
        and (not params["until"] or created <= datetime.fromisoformat(params["until"]))
    )
