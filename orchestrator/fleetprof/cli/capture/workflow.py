"""The steps of a capture command: submit the capture, follow it, and show its result."""

import json
import os
import time
from dataclasses import dataclass

import typer

from fleetprof.cli.capture.progress import follow
from fleetprof.cli.connection import CliClient, connect_or_start
from fleetprof.cli.inputs.target_flags import TargetFlags
from fleetprof.cli.output import terminal
from fleetprof.cli.output.results import ResultOutput, require_result
from fleetprof.client import flows
from fleetprof.client.errors import invalid_request
from fleetprof.client.flows import Json
from fleetprof.client.internal import record_json
from fleetprof.client.jobs import Batch, Job
from fleetprof.common.errors import ProfilingFailed
from fleetprof.common.text import plural
from fleetprof.model.codes import ErrorCode, WarningCode
from fleetprof.model.kinds import DUMP_KINDS, KINDS
from fleetprof.model.options import DEFAULT_DURATION, OPTIONS
from fleetprof.model.summary import Summary


@dataclass
class CaptureWorkflow:
    kind: str
    targets: TargetFlags
    # The client's keyword arguments, with None for those that weren't given.
    options: Json
    output: ResultOutput
    wait: bool
    require_all: bool
    keep_running: bool
    repeat: int
    interval: float

    def run(self) -> None:
        targets = self.targets
        if not self.wait and (targets.command or self.output.paths or self.output.format or self.repeat > 1):
            detail = "--no-wait doesn't go with a command, -o, --format or --repeat."
            raise invalid_request(detail, "Use `fleetprof get ID` later.")
        self.output.check(self.kind, batch=targets.is_batch)
        options = {**self.options, **targets.client_arguments()}
        permissions = [option.permission for name, option in OPTIONS.items() if options.get(name)]
        # With --no-wait, a private service would be gone before the capture was over.
        with (
            connect_or_start(KINDS[self.kind].permission, *permissions)
            if self.wait
            else CliClient() as client
        ):
            if targets.command:
                self._profile_command(client, options)
            elif targets.dry_run:
                self._show_targets(client.dry_run_json(self.kind, options))
            elif not self.wait:
                job = (client.submit_batch if targets.is_batch else client.submit)(self.kind, **options)
                terminal.print_json_or_text(record_json(job), job.id)
            else:
                self._show_results(client, self._capture(client, options))

    def _capture(self, client: CliClient, options: Json) -> list[Job | Batch]:
        jobs = []
        for job in client.submit_series(
            self.kind,
            options,
            batch=self.targets.is_batch,
            count=self.repeat,
            interval=self.interval,
            on_warnings=terminal.warn,
        ):
            _note_id(client, job)
            jobs.append(follow(client, job, cancel_on_interrupt=True))
        return jobs

    def _profile_command(self, client: CliClient, options: Json) -> None:
        from fleetprof.cli.capture.launcher import LaunchedCommand

        max_duration = client.json("GET", "/service")["limits"]["max_duration"]
        self.output.target_is_command = True
        if self.kind in OPTIONS["subprocesses"].kinds and options["subprocesses"] is None:
            options["subprocesses"] = True
        redirect_stdout = self.output.as_json or self.output.to_stdout
        with LaunchedCommand(self.targets.command, redirect_stdout=redirect_stdout) as command:
            options["process_key"] = command.find_python(whole_tree=bool(options["subprocesses"]))
            if self.kind in DUMP_KINDS:
                command.release()
                delay = options.pop("duration") or DEFAULT_DURATION
                if not command.runs_for(delay):
                    detail = f"The command ended within {delay:g} s, before its stacks were dumped."
                    raise ProfilingFailed(ErrorCode.NO_SUCH_PROCESS, detail, "Give a shorter -d.")
                jobs = self._capture(client, options)
                command.end_on_exit = not self.keep_running
                self._show_results(client, jobs)
                return
            if options["duration"] is None:
                options["duration"] = max_duration
            began, job = time.monotonic(), client.submit(self.kind, **options)
            _note_id(client, job)

            def release() -> None:
                command.release_when_attached(self.kind, has_ended=lambda: job.refresh().record.is_final)

            # No progress bar, since the command writes to the terminal.
            follow(client, job, cancel_on_interrupt=True, show_bar=False, before=release)
            # A Ctrl-C at a terminal has reached the command too, and it may be saving its work.
            interrupted = job.status == "cancelled" and not _is_in_foreground()
            exited = any(warning.code == WarningCode.TARGET_EXITED for warning in job.warnings)
            time_is_up = job.status == "finished" and time.monotonic() - began >= options["duration"]
            command.end_on_exit = ((time_is_up and not exited) or interrupted) and not self.keep_running
            self._show_results(client, [job])

    def _show_results(self, client: CliClient, jobs: list[Job | Batch]) -> None:
        last, repeated = jobs[-1], len(jobs) > 1
        if repeated:
            require_result(last)
            self._show_movement(jobs)
        self.output.write(last, show=not (repeated and self.output.as_json), show_id=not client.private)
        if self.require_all and isinstance(last, Batch) and not last.complete:
            detail = "Some members have no result, or some nodes couldn't be reached."
            terminal.print_error(ErrorCode.INCOMPLETE, detail)
            raise typer.Exit(1)

    def _show_movement(self, jobs: list[Job | Batch]) -> None:
        from fleetprof.profile.fleet.movement import unmoved

        dumps = [json.loads(job.result(**self.output.view)) for job in jobs]
        movement = unmoved([flows.parse(Summary, dump) for dump in dumps])
        if self.output.as_json:
            terminal.print_json({**dumps[-1], "movement": movement.model_dump(mode="json")})
            return
        for number, line in enumerate([*movement.lines(), ""]):
            (terminal.note if self.output.to_stdout else terminal.say)(line, "" if number else "bold")

    def _show_targets(self, page: Json) -> None:
        if self.output.as_json:
            terminal.print_json(page)
        elif page["items"]:
            terminal.table(map(_target_row, page["items"]))
            terminal.note(f"{plural(len(page['items']), 'process')} would be profiled.")
        terminal.warn(page["warnings"])
        if not page["items"]:
            raise typer.Exit(1)


def _note_id(client: CliClient, job: Job | Batch) -> None:
    if not client.private:
        terminal.note(f"Submitted as {job.id}")


def _target_row(target: Json) -> terminal.Row:
    role, command = target["labels"].get("role"), (target["error"] or {}).get("detail", target["command"])
    return {"NODE": target["node_id"], ">PID": target["pid"], "ROLE": role, "COMMAND": command}


def _is_in_foreground() -> bool:
    try:
        with open("/dev/tty") as tty:
            return os.tcgetpgrp(tty.fileno()) == os.getpgrp()
    except OSError:
        return False
