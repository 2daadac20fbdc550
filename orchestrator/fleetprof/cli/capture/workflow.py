"""A capture from the command line: submit, follow, answer."""

import json
import os
import time
from dataclasses import dataclass
from typing import Any

import typer

from fleetprof.cli.capture.progress import follow
from fleetprof.cli.connection import Connection, connect, connect_or_start
from fleetprof.cli.inputs.arguments import wrong
from fleetprof.cli.inputs.target_flags import Who
from fleetprof.cli.output import terminal
from fleetprof.cli.output.results import Delivery, require_result
from fleetprof.client import flows
from fleetprof.client.flows import Json
from fleetprof.common.errors import ProfilingFailed
from fleetprof.common.text import plural
from fleetprof.model.base import FINAL_STATUSES
from fleetprof.model.codes import ErrorCode, WarningCode
from fleetprof.model.options import DEFAULT_DURATION
from fleetprof.model.summary import Summary


@dataclass
class Order:
    kind: str
    who: Who
    # The request's fields, with None for those that weren't given.
    options: dict[str, Any]
    delivery: Delivery
    wait: bool = True
    require_all: bool = False
    keep_running: bool = False
    repeat: int = 1
    interval: float = 1.0

    def run(self) -> None:
        if not self.wait and (
            self.who.command or self.delivery.outputs or self.delivery.format or self.repeat > 1
        ):
            raise wrong(
                "--no-wait doesn't go with a command, -o, --format or --repeat.",
                "Use `fleetprof get ID` later.",
            )
        self.delivery.check(self.kind, batch=self.who.is_batch)
        collection, body = self.who.request(self.kind, self.options)
        # A private service would be gone before the capture was over.
        starting = connect_or_start(allow_memory=self.kind == "memory", allow_locals=bool(body.get("locals")))
        with starting if self.wait else connect() as connection:
            if self.who.command:
                self._of_command(connection, body)
            elif self.who.dry_run:
                self._show_targets(connection.run(flows.submit(connection.api, collection, body)))
            elif not self.wait:
                self._show_id(connection.run(flows.submit(connection.api, collection, body)))
            else:
                self._answer(connection, self._capture(connection, collection, body))

    def _submit(self, connection: Connection, collection: str, body: Json) -> Json:
        record = connection.run(flows.submit(connection.api, collection, body))
        if not connection.private:
            terminal.note(f"Submitted as {flows.id_of(record)}")
        return record

    def _capture(self, connection: Connection, collection: str, body: Json) -> list[Json]:
        records: list[Json] = []
        if self.repeat > 1 and self.who.sample:
            body = _with_sample_drawn(connection, body)
        for turn in range(self.repeat):
            time.sleep(self.interval if turn else 0)
            records.append(follow(connection, self._submit(connection, collection, body), ours=True))
            if records[-1]["status"] != "finished":
                break
        return records

    def _of_command(self, connection: Connection, body: Json) -> None:
        from fleetprof.cli.capture.launcher import Launched

        service = connection.json("GET", "/service")
        stdout_is_ours = self.delivery.as_json or self.delivery.to_stdout
        self.delivery.of_command = True
        if self.kind != "memory" and body.get("subprocesses") is None:
            body["subprocesses"] = True
        with Launched(self.who.command, stdout_is_ours=stdout_is_ours) as command:
            body["process_key"] = command.find_python(whole_tree=bool(body.get("subprocesses")))
            if self.kind == "stacks":
                command.release()
                after = body.pop("duration", None) or DEFAULT_DURATION
                if not command.runs_for(after):
                    detail = f"The command ended within {after:g} s, before its stacks were due."
                    raise ProfilingFailed(ErrorCode.NO_SUCH_PROCESS, detail, "-d says how long to wait.")
                records = self._capture(connection, "profiles", body)
                command.time_is_up = not self.keep_running
                self._answer(connection, records)
                return
            if body.get("duration") is None:
                body["duration"] = service["limits"]["max_duration"]
            began, record = time.monotonic(), self._submit(connection, "profiles", body)

            def has_ended() -> bool:
                return connection.json("GET", flows.path_of(record))["status"] in FINAL_STATUSES

            # No progress bar, since the command has the terminal.
            final = follow(
                connection,
                record,
                ours=True,
                bar=False,
                first=lambda: command.release_when_attached(self.kind, has_ended),
            )
            # A Ctrl-C at a terminal has reached the command too, and it may be saving its work.
            interrupted = final["status"] == "cancelled" and not _has_the_terminal()
            exited = any(warning["code"] == WarningCode.TARGET_EXITED for warning in final["warnings"])
            ran_out = (
                final["status"] == "finished" and time.monotonic() - began >= body["duration"] and not exited
            )
            command.time_is_up = (ran_out or interrupted) and not self.keep_running
            self._answer(connection, [final])

    def _answer(self, connection: Connection, records: list[Json]) -> None:
        last = records[-1]
        if len(records) == 1:
            self.delivery.deliver(connection, last)
        else:
            require_result(last, self.delivery.as_json)
            self._show_movement(connection, records)
            self.delivery.deliver(connection, last, show=not self.delivery.as_json)
        if self.require_all and not last.get("complete", True):
            terminal.complain(
                ErrorCode.INCOMPLETE, "Some members have no result, or some nodes couldn't be asked."
            )
            raise typer.Exit(1)

    def _show_movement(self, connection: Connection, records: list[Json]) -> None:
        from fleetprof.profile.fleet.movement import unmoved

        dumps = [json.loads(connection.result(record, "summary", self.delivery.view)) for record in records]
        movement = unmoved([flows.parse(Summary, dump) for dump in dumps])
        if self.delivery.as_json:
            terminal.print_json({**dumps[-1], "movement": movement.model_dump(mode="json")})
            return
        for number, line in enumerate([*movement.lines(), ""]):
            (terminal.note if self.delivery.to_stdout else terminal.say)(line, "" if number else "bold")

    def _show_id(self, record: Json) -> None:
        if self.delivery.as_json:
            terminal.print_json(record)
        else:
            terminal.say(flows.id_of(record))

    def _show_targets(self, page: Json) -> None:
        if self.delivery.as_json:
            terminal.print_json(page)
        elif page["items"]:
            rows = [
                (
                    t["node_id"],
                    t["pid"],
                    t["labels"].get("role"),
                    t["error"]["detail"] if t["error"] else t["command"],
                )
                for t in page["items"]
            ]
            terminal.table(("NODE", ">PID", "ROLE", "COMMAND"), rows)
            terminal.note(f"{plural(len(rows), 'process')} would be profiled.")
        terminal.warn(page["warnings"])
        if not page["items"]:
            raise typer.Exit(1)


def _with_sample_drawn(connection: Connection, body: Json) -> Json:
    """So that every turn dumps the same processes."""
    drawn = connection.run(flows.submit(connection.api, "batches", {**body, "dry_run": True}))
    if not drawn["items"]:
        return body
    terminal.warn(drawn["warnings"])
    targets = [{name: item[name] for name in ("node_id", "pid", "process_key")} for item in drawn["items"]]
    return {**body, "selector": None, "sample": None, "targets": targets}


def _has_the_terminal() -> bool:
    try:
        with open("/dev/tty") as tty:
            return os.tcgetpgrp(tty.fileno()) == os.getpgrp()
    except OSError:
        return False
