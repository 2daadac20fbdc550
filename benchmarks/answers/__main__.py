"""Scores the default commands on planted faults in real frameworks, and on their healthy twins.

    python -m benchmarks.answers [--save DIR] [CASE or SET ...]
    python -m benchmarks.answers --rejudge DIR

docs/performance.md describes the method. The fleetprof that is scored is the one installed in this Python.
"""

import argparse
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from benchmarks.answers import runs
from benchmarks.answers.cases import KNOWN, Case
from benchmarks.answers.held_out import HELD_OUT
from benchmarks.answers.judge import Answer, Verdict, claims, judge
from benchmarks.answers.programs import DEFAULT_VENV, RunFailed, install
from benchmarks.speed.rig import support

_SETS = {"known": KNOWN, "held-out": HELD_OUT}
_PAIR = "fault", "twin"


def main() -> None:
    arguments = _parse_arguments()
    chosen = {
        case: name
        for name, cases in _SETS.items()
        for case in cases
        if not arguments.names or {name, case.name} & set(arguments.names)
    }
    if arguments.rejudge:
        pairs = _saved(list(chosen), arguments.rejudge)
    else:
        pairs = _captured(list(chosen), arguments.venv, arguments.save)
    scores: dict[str, Counter[str]] = {}
    for case, (fault, twin) in pairs:
        verdict, reason = judge(case, fault, twin)
        alarms = sorted({claim.code for claim in claims(twin.summary)})
        scores.setdefault(chosen[case], Counter()).update({"faults": 1, verdict: 1, "alarms": bool(alarms)})
        notes = "; ".join(filter(None, [reason, *(f"twin raised {code}" for code in alarms)]))
        print(f"{case.name:24}{case.command:23}{verdict:8}{notes}", flush=True)
        if arguments.show:
            print(fault.printed, twin.printed, sep="\n", flush=True)
    print("\n| Set | Faults | Right | Silent | Wrong | Twins with a false alarm |\n|---|--:|--:|--:|--:|--:|")
    for name, score in scores.items():
        print(f"| `{name}` |", *(f"{score[column]:d} |" for column in ("faults", *Verdict, "alarms")))
    if not arguments.rejudge and sum(score["faults"] for score in scores.values()) < len(chosen):
        raise SystemExit("Some cases failed to run, and are not in the table.")


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "names", nargs="*", metavar="CASE", help=f"Or a set: {', '.join(_SETS)}. Default: all."
    )
    parser.add_argument("--venv", type=Path, default=DEFAULT_VENV, help="Where the frameworks are installed.")
    parser.add_argument("--show", action="store_true", help="Print each command's whole output.")
    folders = parser.add_mutually_exclusive_group()
    folders.add_argument("--save", type=Path, metavar="DIR", help="Keep each answer, as text and as JSON.")
    folders.add_argument("--rejudge", type=Path, metavar="DIR", help="Score saved answers, and run nothing.")
    arguments = parser.parse_args()
    known = {*_SETS, *(case.name for cases in _SETS.values() for case in cases)}
    if unknown := set(arguments.names) - known:
        parser.error(f"there is no case or set {min(unknown)}")
    if arguments.rejudge and not any(arguments.rejudge.glob("*/twin")):
        parser.error(f"there are no saved answers in {arguments.rejudge}")
    return arguments


def _captured(cases: list[Case], venv: Path, folder: Path | None) -> Iterator[tuple[Case, list[Answer]]]:
    install(venv)
    with support.Service() as service:
        service.start()
        for case in cases:
            try:
                answers = runs.run_pair(service, case, venv)
            except RunFailed as error:
                print(f"{case.name} is not scored. {error}", flush=True)
                continue
            if folder:
                for name, answer in zip(_PAIR, answers, strict=True):
                    runs.save(answer, folder / case.name / name)
            yield case, answers


def _saved(cases: list[Case], folder: Path) -> Iterator[tuple[Case, list[Answer]]]:
    for case in cases:
        if (folder / case.name).exists():
            yield case, [runs.load(folder / case.name / name) for name in _PAIR]


if __name__ == "__main__":
    main()
