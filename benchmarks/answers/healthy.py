"""Takes many dumps and short profiles of healthy services under load. Each fault in them is a false alarm.

    python -m benchmarks.answers.healthy [--dumps 1000] [--profiles 100] [--save DIR] [SERVICE ...]

The exit status is 1 if there was a false alarm.
"""

import argparse
import itertools
import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks.answers import runs
from benchmarks.answers.judge import Answer, claims
from benchmarks.answers.programs import (
    DEFAULT_VENV,
    Program,
    install,
    send_requests,
    start_gunicorn,
    start_uvicorn,
)
from benchmarks.speed.rig import support

from fleetprof import Batch, FleetprofError, Job
from fleetprof.store import keys

# 30 requests a second for each service. They come in bursts of six, so that they meet at the locks.
_CLIENTS = 6
_REQUEST_SECONDS = 0.2
_PROFILE_SECONDS = 3
_SERVICES: dict[str, Callable[[Program], str]] = {
    "threaded": lambda program: start_gunicorn(
        program, "shop.healthy.threaded_site:app", "--workers", 2, "--threads", 8
    ),
    "asyncio": lambda program: start_uvicorn(program, "shop.healthy.asyncio_site:app", workers=1),
    "gevent": lambda program: start_gunicorn(
        program, "shop.healthy.gevent_site:app", "--workers", 2, "--worker-class", "gevent"
    ),
}


class Capture(NamedTuple):
    kind: str
    tasks: bool = False
    fold_idle: bool = False

    @property
    def command(self) -> str:
        return self.kind + " --tasks" * self.tasks + " --fold-idle" * self.fold_idle


_DUMP = Capture("stacks")
_PROFILES = Capture("cpu"), Capture("wall"), Capture("wall", fold_idle=True), Capture("wall", tasks=True)


@dataclass
class Tally:
    dumps: int = 0
    profiles: int = 0
    failed: int = 0
    false_alarms: int = 0
    # By command and code.
    causes: Counter[tuple[str, str]] = field(default_factory=Counter)
    latencies: list[float] = field(default_factory=list)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("services", nargs="*", metavar="SERVICE", help=f"Default: {', '.join(_SERVICES)}.")
    parser.add_argument("--dumps", type=int, default=1000, help="In all.")
    parser.add_argument("--profiles", type=int, default=100, help="In all.")
    parser.add_argument("--save", type=Path, metavar="DIR", help="For false alarms. Default: a new folder.")
    parser.add_argument("--venv", type=Path, default=DEFAULT_VENV, help="Where the frameworks are installed.")
    arguments = parser.parse_args()
    if unknown := set(arguments.services) - set(_SERVICES):
        parser.error(f"there is no service {min(unknown)}")
    names = arguments.services or list(_SERVICES)
    folder = arguments.save or Path(tempfile.mkdtemp(prefix="false-alarms-"))
    install(arguments.venv)
    with support.Service() as service, ExitStack() as cleanup, ThreadPoolExecutor(len(names)) as pool:
        service.start()
        # Starting one service would disturb the others, so all start before any gets its load.
        sites = [_start(name, arguments.venv, cleanup) for name in names]
        soaks = {}
        for index, (program, url) in enumerate(sites):
            dumps, profiles = (
                len(range(index, n, len(names))) for n in (arguments.dumps, arguments.profiles)
            )
            soaks[program.name] = pool.submit(_soak, service, program, url, _plan(dumps, profiles), folder)
        tallies = {name: soak.result() for name, soak in soaks.items()}
    _report(tallies)
    if any(tally.false_alarms for tally in tallies.values()):
        raise SystemExit(f"The false alarms are in {folder}.")


def _start(name: str, venv: Path, cleanup: ExitStack) -> tuple[Program, str]:
    folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
    program = Program(name, healthy=True, installed=False, venv=venv, folder=folder, cleanup=cleanup)
    return program, _SERVICES[name](program)


def _plan(dumps: int, profiles: int) -> list[Capture]:
    """The profiles are spread among the dumps."""
    places = [(number / dumps, _DUMP) for number in range(dumps)]
    places += [(number / profiles, _PROFILES[number % len(_PROFILES)]) for number in range(profiles)]
    return [capture for _, capture in sorted(places)]


def _soak(service: Any, program: Program, url: str, plan: list[Capture], folder: Path) -> Tally:
    tally = Tally(latencies=send_requests(program, url, _CLIENTS, _REQUEST_SECONDS))
    time.sleep(runs.SETTLE_SECONDS)
    pids = itertools.cycle(int(path.name.removeprefix("ready-")) for path in program.folder.glob("ready-*"))
    taken: Counter[Capture] = Counter()
    with service.client() as client:
        for capture in plan:
            taken[capture] += 1
            options = {} if capture is _DUMP else {"duration": _PROFILE_SECONDS, "tasks": capture.tasks}
            # Each command takes turns between one worker and the whole service, whose answers differ.
            if taken[capture] % 2:
                job = client.submit(capture.kind, pid=next(pids), **options)
            else:
                job = client.submit_batch(capture.kind, labels={"run": program.run_id}, **options)
            try:
                summary = job.summary(fold_idle=capture.fold_idle).model_dump(mode="json")
            except FleetprofError as error:
                print(f"{program.name}: {capture.command} failed: {error}", flush=True)
                tally.failed += 1
                continue
            tally.dumps += capture is _DUMP
            tally.profiles += capture is not _DUMP
            if found := claims(summary):
                tally.false_alarms += 1
                tally.causes.update({(capture.command, claim.code) for claim in found})
                name = f"{program.name}-{capture.kind}-{tally.false_alarms}"
                print(f"{name}: {found[0].code}: {found[0].text}", flush=True)
                printed = job.result("text", fold_idle=capture.fold_idle).decode()
                runs.save(Answer(printed, summary), folder / name)
                _save_results(service, job, folder / name)
    program.check()
    return tally


def _save_results(service: Any, job: Job | Batch, folder: Path) -> None:
    """As they are stored, so that changed rules can be tried on a false alarm that is rare."""
    for member in job.jobs() if isinstance(job, Batch) else [job]:
        if packed := service.redis.get(keys.RESULT + member.profiling_id):
            (folder / f"{member.profiling_id}.result").write_bytes(packed)


def _report(tallies: dict[str, Tally]) -> None:
    """The latencies show whether the services stayed healthy on this machine."""
    print("\n| Service | Dumps | Profiles | Failed | False alarms | Requests | Median | Slowest |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for name, tally in tallies.items():
        counts = tally.dumps, tally.profiles, tally.failed, tally.false_alarms, len(tally.latencies)
        times = (f"{of(tally.latencies) * 1000:,.0f} ms" for of in (statistics.median, max))
        print("|", " | ".join([name, *(f"{count:,}" for count in counts), *times]), "|")
    for name, tally in tallies.items():
        for (command, code), count in tally.causes.most_common():
            print(f"{name:10}{command:18}{code:20}{count}")


if __name__ == "__main__":
    main()
