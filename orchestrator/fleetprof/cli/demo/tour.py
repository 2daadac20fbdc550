"""The demo itself: three questions about the sample shop, each answered by a real capture."""

import json
import shlex
import shutil
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path

from fleetprof.cli.capture.progress import follow
from fleetprof.cli.commands.open import announce_web_page
from fleetprof.cli.connection import Connection, connect
from fleetprof.cli.demo.server import WORKERS, Shop, load
from fleetprof.cli.local.service import Stack, StackOptions
from fleetprof.cli.output import terminal
from fleetprof.cli.output.results import Delivery
from fleetprof.cli.signals import Terminated
from fleetprof.client import flows
from fleetprof.client.flows import Json
from fleetprof.client.session import write_file
from fleetprof.common.errors import ProfilingFailed, RequestRefused
from fleetprof.model.codes import ErrorCode

_REPORT = "fleetprof-demo.html"
_MAX_DUMPS = 3
# Where the machine can't take memory profiles at all, that part is left out rather than failed.
_NOT_ON_THIS_MACHINE = (
    ErrorCode.TOOL_MISSING,
    ErrorCode.MEMRAY_UNAVAILABLE,
    ErrorCode.TARGET_UNSAFE,
    ErrorCode.PERMISSION_DENIED,
)


def run(*, keep: bool) -> bool:
    """Whether every capture that could be taken named its planted fault."""
    with ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="fleetprof-demo-")))
        terminal.note(
            f"Starting fleetprof, and a sample web shop with {WORKERS} workers and three planted faults."
        )
        shop = Shop(folder, cleanup)
        stack = cleanup.enter_context(Stack(StackOptions(folder, port=0, allow_memory=True, quiet=True)))
        tour = _Tour(cleanup.enter_context(connect(stack.address, private=not keep)), shop)
        verdicts = [tour.slow(), tour.leaking(), tour.hung()]
        terminal.say("")
        for _, verdict in verdicts:
            terminal.say(verdict, "bold")
        terminal.say(f"The flame graph is in {tour.save_report()}")
        if keep:
            tour.stay(stack, folder)
        return all(sound for sound, _ in verdicts)


class _Tour:
    def __init__(self, connection: Connection, shop: Shop) -> None:
        self._connection, self._shop = connection, shop
        self._workers = shop.connect()
        self._selector = {"selector": {"labels": shop.labels}}
        self._flags = " ".join(f"--label {pair}" for pair in flows.pairs(shop.labels))
        self._cpu_record: Json = {}

    def slow(self) -> tuple[bool, str]:
        with load(list(self._workers.values()), "/customers", 0.02):
            self._cpu_record, summary = self._ask(
                "The shop is slow. Where does its time go?",
                f"cpu {self._flags} -d 4s",
                {"kind": "cpu", "duration": 4, **self._selector},
            )
        return _verdict(
            "slow function",
            "dedupe_customers",
            summary["top"],
            lambda top: f"{top['self_share']:.0%} of the CPU time",
        )

    def leaking(self) -> tuple[bool, str]:
        if not shutil.which("gdb"):
            return True, "The leak was not looked for: memory profiles need gdb."
        pid, connection = next(iter(self._workers.items()))
        try:
            with load([connection], "/checkout", 0.02):
                _, summary = self._ask(
                    "A worker keeps growing. What does it hold on to?",
                    f"memory --pid {pid} -d 2s --leaks",
                    {"kind": "memory", "pid": pid, "duration": 2, "leaks": True},
                )
        except ProfilingFailed as error:
            return error.code in _NOT_ON_THIS_MACHINE, f"The leak could not be looked for: {error}"
        return _verdict(
            "leak",
            "render_receipt",
            summary["top"],
            lambda top: f"{top['self_share']:.0%} of what was not freed",
        )

    def hung(self) -> tuple[bool, str]:
        self._shop.hang(self._workers.popitem()[1])
        question = "One worker has stopped answering. Which, and where?"
        for _ in range(_MAX_DUMPS):
            _, summary = self._ask(question, f"stacks {self._flags}", {"kind": "stacks", **self._selector})
            # With a healthy worker caught in uvicorn's timer, too few are alike for one to be odd.
            if len(summary["groups"]) <= 2:
                break
            question = "More than one worker was busy at that moment. Which of them stays where it is?"
        return _verdict(
            "hang", "ask_payment_gateway", summary["outliers"], lambda odd: f"in pid {odd['pid']}"
        )

    def _ask(self, question: str, command: str, body: Json) -> tuple[Json, Json]:
        connection = self._connection
        terminal.say("")
        terminal.say(f"# {question}", "bold magenta")
        terminal.say(f"$ fleetprof {command}", "magenta")
        submitted = connection.run(
            flows.submit(connection.api, "batches" if "selector" in body else "profiles", body)
        )
        record = follow(connection, submitted, ours=False)
        flows.raise_for_failure(record)
        Delivery().deliver(connection, record)
        return record, json.loads(connection.result(record, "summary"))

    def save_report(self) -> Path:
        page = self._connection.result(self._cpu_record, "html")
        try:
            write_file(path := Path(_REPORT).absolute(), page)
        except RequestRefused:
            write_file(path := Path(tempfile.mkdtemp(prefix="fleetprof-report-")) / _REPORT, page)
        return path

    def stay(self, stack: Stack, folder: Path) -> None:
        terminal.say("")
        terminal.say("Both keep running until Ctrl-C. In another terminal, try:")
        terminal.say(f"  export FLEETPROF_DATA_DIR={shlex.quote(str(folder))}")
        terminal.say("  fleetprof ps")
        announce_web_page(stack.address)
        with suppress(KeyboardInterrupt, Terminated), load(list(self._workers.values()), "/customers", 0.05):
            stack.supervise()


def _verdict(
    fault: str, planted: str, ranked: list[Json], measure: Callable[[Json], str]
) -> tuple[bool, str]:
    if not ranked or ranked[0]["function"] != planted:
        return False, f"MISSED the {fault}: it is in {planted}, which the answer above doesn't put first."
    first = ranked[0]
    place = f"{Path(first['file']).name}:{first['line']}"
    return True, f"Found the {fault}: {first['function']} ({place}), {measure(first)}."
