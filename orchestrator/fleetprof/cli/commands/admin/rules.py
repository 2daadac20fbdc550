"""`fleetprof rules`."""

from collections.abc import Iterator
from typing import Annotated

import typer

from fleetprof.cli.commands.admin.named import Name, named_app
from fleetprof.cli.connection import connect
from fleetprof.cli.inputs import arguments, rules_file
from fleetprof.cli.output import terminal
from fleetprof.client import flows
from fleetprof.client.base import named_path
from fleetprof.client.plain import Json
from fleetprof.common.amounts import format_seconds
from fleetprof.common.errors import RequestRefused
from fleetprof.common.text import format_bytes, plural
from fleetprof.model.codes import ErrorCode
from fleetprof.model.kinds import UNTIMED_KINDS
from fleetprof.model.options import OPTIONS, is_used
from fleetprof.model.requests import Selector
from fleetprof.model.rules import Rule, RuleState


def _row(rule: Json) -> terminal.Row:
    state = rule["state"] or {}
    return {
        "RULE": rule["name"],
        "STATUS": "off" if not rule["enabled"] else "warning" if state.get("problem") else "on",
        "CAPTURE": rule["capture"]["kind"],
        ">MATCHES": state.get("matching"),
        ">FIRED": terminal.ago((state.get("last_firing") or {}).get("time")),
        ">THIS HOUR": f"{state['fired_last_hour']}/{rule['max_per_hour']}" if state else None,
        "CONDITION": rule["description"],
    }


app = named_app(
    "rule",
    _row,
    help="Rules that start captures on high CPU or memory, a stall, an alert, or at an interval.",
    first_step="`fleetprof rules apply --help` shows how to make one.",
    on_delete="Its captures stay until they expire.",
)


@app.command()
def show(name: Name, as_json: arguments.AsJson = False) -> None:
    """One rule in full, and its last capture."""
    reply = connect().json("GET", named_path("rule", name))
    terminal.finish_if_json(reply)
    for label, text in _facts(flows.parse(Rule, reply)):
        terminal.say(f"{label:<11}{text}")


@app.command()
def apply(
    file: Annotated[str, typer.Argument(help="TOML, or - for standard input.")],
    prune: Annotated[
        bool, typer.Option("--prune", help="Delete the rules that the file doesn't have.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would change.")] = False,
    as_json: arguments.AsJson = False,
) -> None:
    r"""Create or replace the rules in a file, all or none.

    Example of a file:
      \[\[rules]]
      name = "hot-web"
      selector = { match = "gunicorn" }
      condition = { type = "cpu", above_cores = 0.9, for = "30s" }
      capture = { kind = "cpu", duration = "10s" }
      cooldown = "10m"
      keep = 10

    Other conditions:
      { type = "rss_growth", by_bytes = "200MiB", within = "10m" }
      { type = "memory_limit", above_share = "90%" }
      { type = "stall", for = "60s" }
      { type = "interval", every = "1h", jitter = "5m" }
      { type = "alert", labels = { alertname = "HighLatency" } }
    """
    specs = rules_file.read_rules(arguments.read_input(file, rules_file.MAX_BYTES), file)
    body = {"rules": [spec.model_dump(mode="json") for spec in specs], "prune": prune, "dry_run": dry_run}
    changes = connect().json("PUT", "/rules", body=body)
    terminal.finish_if_json(changes)
    about = {spec.name: (spec.capture.kind, spec.condition, spec.selector) for spec in specs}
    columns = ("RULE", "WOULD BE" if dry_run else "CHANGE", "CAPTURE", "CONDITION", "PROCESSES")
    terminal.table(
        dict(zip(columns, (name, change, *about.get(name, ("", "", ""))), strict=True))
        for change in ("created", "updated", "unchanged", "deleted")
        for name in changes[change]
    )
    for warning in changes["warnings"]:
        terminal.note(warning["detail"], "yellow")


@app.command()
def alert(
    labels: Annotated[list[str], typer.Argument(metavar="K=V...", help="The alert's labels.")],
    as_json: arguments.AsJson = False,
) -> None:
    """Send an alert, to try a rule before an incident. The rules that match it really capture.

    Example:
      fleetprof rules alert alertname=HighLatency pod=web-7d9f-x2k4
    """
    receipt = connect().send_alert(arguments.mapping(labels, "A label"))
    if not receipt.rules:
        raise RequestRefused(
            ErrorCode.ALERT_UNMATCHED, "No enabled rule matches that alert.", "`fleetprof rules` lists them."
        )
    terminal.finish_if_json(receipt.model_dump())
    for name in receipt.rules:
        terminal.say(
            f"Rule {name} took it. In a few seconds, `fleetprof rules show {name}` says what it did."
        )


@app.command()
def enable(name: Name) -> None:
    """Turn a rule on."""
    connect().json("PATCH", named_path("rule", name), body={"enabled": True})
    terminal.say("Enabled.")


@app.command()
def disable(name: Name) -> None:
    """Turn a rule off, until it is enabled or applied again."""
    connect().json("PATCH", named_path("rule", name), body={"enabled": False})
    terminal.say("Disabled.")


def _describe_check(rule: Rule, state: RuleState) -> str:
    selected = plural(state.matching or 0, "process")
    if state.reading is None:
        return selected
    highest = {
        "cpu": f"{state.reading:.2f} cores",
        "rss_growth": format_bytes(state.reading),
        "memory_limit": f"{state.reading:.0%}",
        "stall": format_seconds(state.reading),
    }.get(rule.condition["type"], state.reading)
    return f"{selected}; the highest reading was {highest}"


def _describe_capture(options: Json) -> str:
    kind = options["kind"]
    is_timed = kind not in UNTIMED_KINDS and not options.get("last")
    words = [f"{kind} for {format_seconds(options['duration'])}" if is_timed else kind]
    for name in OPTIONS:
        if is_used(name, value := options.get(name)):
            words.append(name if value is True else f"{name} {value}")
    if options["tags"]:
        words.append(f"tags {terminal.format_pairs(options['tags'])}")
    return ", ".join(words)


def _facts(rule: Rule) -> Iterator[tuple[str, str]]:
    changed = f"changed by {rule.updated_by} {terminal.ago(rule.updated_at)}"
    yield "Rule", f"{rule.name}, {'on' if rule.enabled else 'off'}; {changed}"
    yield "Processes", str(Selector.model_construct(**rule.selector))
    yield "Condition", rule.description
    yield "Capture", _describe_capture(rule.capture)
    cooldown = f"cooldown {format_seconds(rule.cooldown)}"
    yield "Limits", f"{cooldown}, at most {rule.max_per_hour} an hour, keeps {rule.keep}"
    if rule.notify:
        yield "Notifies", ", ".join(rule.notify)
    if not (state := rule.state):
        return
    if last := state.last_alert:
        yield "Last alert", f"{terminal.ago(last.time)}, {last.alert}: {last.outcome}. {last.detail}"
    if state.checked_at:
        yield "Checked", f"{terminal.ago(state.checked_at)}: {_describe_check(rule, state)}"
    if state.next_at:
        yield "Next", f"{state.next_at:%Y-%m-%d %H:%M:%SZ}"
    if firing := state.last_firing:
        target = f" on {firing.node_id}:{firing.pid}" if firing.node_id else ""
        yield "Fired", f"{terminal.ago(firing.time)}{target}. {firing.detail}"
        command = f"fleetprof show {firing.profiling_id or firing.batch_id}"
        yield "Result", "It has expired or been deleted." if state.last_capture_gone else command
        yield "History", f"fleetprof list {'--batches ' if firing.batch_id else ''}--tag rule={rule.name}"
    if state.problem:
        yield "Problem", f"{state.problem.detail} {state.problem.remedy}"
