"""The demo's steps: questions about the sample shop, each answered by a real capture."""

import shlex
import shutil
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

from fleetprof.cli.capture.progress import follow
from fleetprof.cli.commands.open import announce_web_page
from fleetprof.cli.connection import CliClient
from fleetprof.cli.demo.server import WORKERS, Shop, get, load
from fleetprof.cli.local.service import LocalService
from fleetprof.cli.output import terminal
from fleetprof.cli.output.rerun import Rerun
from fleetprof.cli.output.results import ResultOutput
from fleetprof.cli.signals import Terminated
from fleetprof.client.jobs import Batch, Job
from fleetprof.client.plain import pairs
from fleetprof.common.errors import ProfilingFailed, RequestRefused
from fleetprof.model.codes import ErrorCode
from fleetprof.model.kinds import KINDS
from fleetprof.model.options import RECORDING, SOURCE

_REPORT = "fleetprof-demo.html"
_MAX_DUMPS = 3
_CHECKOUTS = 200
_RECORDING_START_SECONDS = 30.0
# These mean that the machine can't take memory profiles at all, so that step is skipped and doesn't fail.
_MEMORY_UNSUPPORTED = (
    ErrorCode.TOOL_MISSING,
    ErrorCode.MEMRAY_UNAVAILABLE,
    ErrorCode.TARGET_UNSAFE,
    ErrorCode.PERMISSION_DENIED,
)


class _Verdict(NamedTuple):
    passed: bool
    text: str


def run(*, keep: bool) -> bool:
    """Returns whether every capture that could be taken found its planted fault."""
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="fleetprof-demo-")))
        terminal.note(f"Starting fleetprof, and a sample web shop with {WORKERS} workers and planted faults.")
        shop = Shop(folder, cleanup)
        allowed = {spec.permission.setting: True for spec in KINDS.values() if spec.permission}
        allowed |= {SOURCE.setting: True, RECORDING.setting: True}
        service = cleanup.enter_context(LocalService(folder, port=0, agent_settings=allowed, quiet=True))
        tour = _Tour(cleanup.enter_context(CliClient(service.address)), shop, keep=keep)
        steps = (
            tour.find_slow_function,
            tour.find_past_spike,
            tour.find_holder,
            tour.find_leak,
            tour.find_hang,
            tour.find_stuck_tasks,
        )
        verdicts = [step() for step in steps]
        terminal.say("")
        for verdict in verdicts:
            terminal.say(verdict.text, "bold")
        terminal.say(f"The flame graph is in {tour.save_report()}")
        if keep:
            tour.keep_running(service)
        return all(verdict.passed for verdict in verdicts)


class _Tour:
    def __init__(self, client: CliClient, shop: Shop, *, keep: bool) -> None:
        self._client, self._shop, self._keep = client, shop, keep
        client.add_recorder("shop", labels=shop.labels)
        self._workers = shop.connect()
        self._flags = " ".join(f"--label {pair}" for pair in pairs(shop.labels))

    def find_slow_function(self) -> _Verdict:
        with load(list(self._workers.values()), "/customers", 0.02, "/orders/17"):
            _announce(
                "The shop is slow. Which request takes its time, and where?", f"cpu {self._flags} -d 4s"
            )
            self._cpu_job = self._show(self._client.submit_batch("cpu", duration=4, labels=self._shop.labels))
        summary = self._cpu_job.summary()
        if [each.name for each in summary.requests[:1]] != ["GET /customers"]:
            return _Verdict(False, "MISSED the slow request: it is GET /customers, which is not first above.")
        template = "{0.self_share:.0%} of the CPU time, in GET /customers"
        return _verdict("slow function", "dedupe_customers", summary.top, template)

    def find_past_spike(self) -> _Verdict:
        pid, connection = next(reversed(self._workers.items()))
        deadline = time.monotonic() + _RECORDING_START_SECONDS
        while not self._is_recorded(pid) and time.monotonic() < deadline:
            time.sleep(0.2)
        began = time.monotonic()
        get(connection, "/search")
        seconds = max(round(time.monotonic() - began, 1), 1.0)
        _announce(
            "A worker was very busy a moment ago, and is calm again. A recorder was on. What did it do?",
            f"cpu --pid {pid} --last {seconds:g}s",
        )
        top = self._show(self._client.submit("cpu", pid=pid, last=seconds)).summary().top
        return _verdict("past spike", "rebuild_search_index", top, "{0.self_share:.0%} of the CPU time")

    def _is_recorded(self, pid: int) -> bool:
        listed = self._client.processes(labels=self._shop.labels)
        return any(process.pid == pid and process.recorded_seconds for process in listed)

    def find_holder(self) -> _Verdict:
        pid, connection = next(iter(self._workers.items()))
        for _ in range(_CHECKOUTS):
            get(connection, "/checkout")
        _announce("A worker has grown. What holds its memory?", f"heap --pid {pid}")
        holders = self._show(self._client.submit("heap", pid=pid)).summary().holders
        if not holders or holders[0].path != "shop.RECEIPTS":
            return _Verdict(False, "MISSED the holder: it is shop.RECEIPTS, which is not first above.")
        return _Verdict(True, f"Found the holder: {holders[0].path}, {holders[0].share:.0%} of the heap.")

    def find_leak(self) -> _Verdict:
        if not shutil.which("gdb"):
            return _Verdict(True, "The leak was not looked for: memory profiles need gdb.")
        pid, connection = next(iter(self._workers.items()))
        try:
            with load([connection], "/checkout", 0.02):
                _announce("It keeps growing. Which line allocates that?", f"memory --pid {pid} -d 2s --leaks")
                job = self._show(self._client.submit("memory", pid=pid, duration=2, leaks=True))
        except ProfilingFailed as error:
            return _Verdict(error.code in _MEMORY_UNSUPPORTED, f"The leak could not be looked for: {error}")
        return _verdict(
            "leak", "render_receipt", job.summary().top, "{0.self_share:.0%} of what was not freed"
        )

    def find_hang(self) -> _Verdict:
        self._shop.leave_waiting(self._workers.popitem()[1], "/refund")
        question = "One worker has stopped answering. Which, and where?"
        for _ in range(_MAX_DUMPS):
            _announce(question, f"stacks {self._flags}")
            summary = self._show(self._client.submit_batch("stacks", labels=self._shop.labels)).summary()
            # If a healthy worker was in uvicorn's timer, too few stacks are alike to name an outlier.
            if len(summary.groups) <= 2:
                break
            question = "More than one worker was busy at that moment. Which of them stays where it is?"
        return _verdict("hang", "ask_payment_gateway", summary.outliers, "in pid {0.pid}")

    def find_stuck_tasks(self) -> _Verdict:
        pid, connection = self._workers.popitem()
        self._shop.leave_waiting(connection, "/prices")
        _announce("Another worker looks idle, but its prices never load. Why?", f"stacks --pid {pid}")
        groups = self._show(self._client.submit("stacks", pid=pid)).summary().tasks
        frames, count = (groups[0].frames, groups[0].count) if groups else ([], 0)
        waiting = [frame for frame in frames if frame.file.endswith("shop.py")]
        return _verdict("stuck tasks", "fetch_price", waiting, f"where {count} wait for a semaphore")

    def _show(self, job: Job | Batch) -> Job | Batch:
        rerun = Rerun(job.record.kind, shlex.split(self._flags))
        shown = self._client.find(job.id)
        shown.is_kept = self._keep
        ResultOutput().write(follow(shown), rerun)
        return job.wait()

    def save_report(self) -> Path:
        try:
            return self._cpu_job.save(Path(_REPORT).absolute())
        except RequestRefused:
            return self._cpu_job.save(Path(tempfile.mkdtemp(prefix="fleetprof-report-")) / _REPORT)

    def keep_running(self, service: LocalService) -> None:
        terminal.say("")
        terminal.say("Both keep running until Ctrl-C. In another terminal, try:")
        terminal.say(f"  export FLEETPROF_DATA_DIR={shlex.quote(str(service.folder))}")
        terminal.say("  fleetprof ps")
        announce_web_page(service.address)
        with suppress(KeyboardInterrupt, Terminated), load(list(self._workers.values()), "/customers", 0.05):
            service.supervise()


def _announce(question: str, command: str) -> None:
    terminal.say("")
    terminal.say(f"# {question}", "bold magenta")
    terminal.say(f"$ fleetprof {command}", "magenta")


def _verdict(fault: str, planted: str, ranked: list[Any], template: str) -> _Verdict:
    """`ranked` holds top functions, outliers or frames. `template` describes the first of them."""
    if not ranked or ranked[0].function != planted:
        return _Verdict(
            False, f"MISSED the {fault}: it is in {planted}, which is not first in the result above."
        )
    first = ranked[0]
    place = f"{Path(first.file).name}:{first.line}"
    return _Verdict(True, f"Found the {fault}: {first.function} ({place}), {template.format(first)}.")
