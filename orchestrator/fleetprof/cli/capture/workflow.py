"""The steps of a capture command: submit the capture, follow it, and show its result."""

import os
import time
from dataclasses import dataclass

import typer

from fleetprof.cli.backends import AnyJob, Backend, backend_for, record_json
from fleetprof.cli.capture.progress import follow
from fleetprof.cli.inputs.target_flags import TargetFlags
from fleetprof.cli.output import terminal
from fleetprof.cli.output.rerun import Rerun
from fleetprof.cli.output.results import ResultOutput
from fleetprof.cli.reach.flags import ReachFlags
from fleetprof.client.errors import invalid_request
from fleetprof.client.plain import Json
from fleetprof.common.errors import ProfilingFailed
from fleetprof.common.text import plural
from fleetprof.model.codes import ErrorCode, WarningCode
from fleetprof.model.kinds import DUMP_KINDS, UNTIMED_KINDS
from fleetprof.model.options import DEFAULT_DURATION, OPTIONS

_UNLISTED = "(not among the Python processes that the node lists)"


@dataclass
class CaptureWorkflow:
    kind: str
    targets: TargetFlags
    reach: ReachFlags
    # The client's keyword arguments, with None for those that weren't given.
    options: Json
    output: ResultOutput
    wait: bool
    require_all: bool
    keep_running: bool

    def run(self) -> None:
        targets = self.targets
        if not self.wait and (targets.command or self.output.paths or self.output.format):
            detail = "--no-wait doesn't go with a command, -o or --format."
            raise invalid_request(detail, "Use `fleetprof get ID` later.")
        targets.check(is_remote=bool(self.reach.ways))
        self.output.check(self.kind, batch=targets.is_batch)
        options = {**self.options, **targets.client_arguments()}
        if not self.wait:
            if self.reach.avoids_service:
                raise invalid_request("--no-wait needs a service, which takes the capture.", "Leave it out.")
            from fleetprof.cli.connection import connect

            client: Backend = connect()
        else:
            client = backend_for(self.reach, targets.nodes, kind=self.kind)
        if targets.command:
            self._profile_command(client, targets.command, options)
        elif targets.dry_run:
            self._show_targets(client.dry_run_json(self.kind, options))
        elif not self.wait:
            job = self._submit(client, options)
            terminal.print_json_or_text(record_json(job), job.id)
        else:
            self._show_result(self._capture(client, options))

    def _submit(self, client: Backend, options: Json) -> AnyJob:
        return client.start(self.kind, options, is_batch=self.targets.is_batch)

    def _capture(self, client: Backend, options: Json) -> AnyJob:
        job = self._submit(client, options)
        if not terminal.err.is_terminal or self.output.to_stdout:
            _note_id(job)
            return follow(job, cancel_on_interrupt=True)
        # The progress bar shows the id, and the answer ends with it.
        try:
            return follow(job, cancel_on_interrupt=True)
        except BaseException:
            _note_id(job)
            raise

    def _profile_command(self, client: Backend, argv: list[str], options: Json) -> None:
        from fleetprof.cli.capture.launcher import LaunchedCommand

        if self.kind in OPTIONS["subprocesses"].kinds and options["subprocesses"] is None:
            options["subprocesses"] = True
        redirect_stdout = self.output.as_json or self.output.to_stdout
        with LaunchedCommand(argv, redirect_stdout=redirect_stdout) as command:
            options["process_key"] = command.find_python(whole_tree=bool(options["subprocesses"]))
            if self.kind in UNTIMED_KINDS:
                command.release()
                delay = DEFAULT_DURATION if (given := options.pop("duration")) is None else given
                if not command.runs_for(delay):
                    step = "its stacks were dumped" if self.kind in DUMP_KINDS else "its heap was read"
                    detail = f"The command ended within {delay:g} s, before {step}."
                    raise ProfilingFailed(ErrorCode.NO_SUCH_PROCESS, detail, "Give a shorter -d.")
                dumped = self._capture(client, options)
                command.end_on_exit = dumped.status != "failed" and not self.keep_running
                self._show_result(dumped)
                return
            has_deadline = options["duration"] is not None
            if not has_deadline:
                options["duration"] = client.max_duration()
            began, job = time.monotonic(), client.start(self.kind, options, is_batch=False)
            _note_id(job)

            def has_ended() -> bool:
                job.poll(0)
                return job.record.is_final

            def release() -> None:
                command.release_when_attached(self.kind, has_ended)

            # No progress bar, since the command writes to the terminal.
            follow(job, cancel_on_interrupt=True, show_bar=False, before=release)
            # A Ctrl-C at a terminal has reached the command too, and it may be saving its work.
            interrupted = job.status == "cancelled" and not _is_in_foreground()
            exited = any(warning.code == WarningCode.TARGET_EXITED for warning in job.record.warnings)
            time_is_up = job.status == "finished" and time.monotonic() - began >= options["duration"]
            # Only -d ends the command. The service's longest duration ends just the capture.
            is_due = has_deadline and time_is_up and not exited
            command.end_on_exit = (is_due or interrupted) and not self.keep_running
            self._show_result(job)

    def _show_result(self, job: AnyJob) -> None:
        words = [*self.reach.words(), *self.targets.words()]
        self.output.write(job, Rerun(self.kind, words, self._flags(), bool(self.targets.command)))
        if self.require_all and not record_json(job).get("complete", True):
            detail = "Some members have no result, or some nodes couldn't be reached."
            terminal.print_error(ErrorCode.INCOMPLETE, detail)
            raise typer.Exit(1)

    def _flags(self) -> list[str]:
        """The options that were given, as flags."""
        words = []
        for name in ("duration", *OPTIONS):
            if (value := self.options.get(name)) is not None:
                flag = ("--no-" if value is False else "--") + name.replace("_", "-")
                words += [flag] if isinstance(value, bool) else [flag, str(value).removesuffix(".0")]
        return words

    def _show_targets(self, page: Json) -> None:
        if self.output.as_json:
            terminal.print_json(page)
        elif page["items"]:
            terminal.table(map(_target_row, page["items"]))
            terminal.note(f"{plural(len(page['items']), 'process')} would be profiled.")
        terminal.warn(page["warnings"])
        if not page["items"]:
            raise typer.Exit(1)


def _note_id(job: AnyJob) -> None:
    """A capture without a service can't be found before it has ended."""
    if job.is_kept:
        terminal.note(f"Submitted as {job.id}")


def _target_row(target: Json) -> terminal.Row:
    role, command = target["labels"].get("role"), (target["error"] or {}).get("detail", target["command"])
    return {"NODE": target["node_id"], ">PID": target["pid"], "ROLE": role, "COMMAND": command or _UNLISTED}


def _is_in_foreground() -> bool:
    try:
        with open("/dev/tty") as tty:
            return os.tcgetpgrp(tty.fileno()) == os.getpgrp()
    except OSError:
        return False
