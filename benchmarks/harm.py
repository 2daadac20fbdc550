"""What a profile and a recorder cost their target, and how true a profile is.

    python benchmarks/harm.py                                      every table; about an hour
    python benchmarks/harm.py --table throughput --target deep --agent-only
    python benchmarks/harm.py --table throughput --target deep --control
    python benchmarks/harm.py --table recorder
    python benchmarks/harm.py --table accuracy --target split --setting cpuset --agent-only

It prints Markdown tables, and exits with 1 if the agent is outside a limit. It needs root and two idle cores.
Each table's file in harm_tables/ describes its method.
"""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from benchmarks.harm_tables import accuracy, recorder, throughput
from benchmarks.harm_tables.rig import USERS, Options, pythons
from benchmarks.harm_tables.samplers import other_samplers

TABLES = {"throughput": throughput.table, "recorder": recorder.table, "accuracy": accuracy.table}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--table", action="append", choices=TABLES, help="only this one; these four flags can be repeated")
    add("--target", action="append", choices=[*{**throughput.TARGETS, **accuracy.TARGETS}])
    add("--setting", action="append", choices=accuracy.SETTINGS, help="of the accuracy table")
    add("--user", action="append", choices=USERS, help="default: both for accuracy, and root otherwise")
    add("--python", metavar="VERSION", help="what the targets run on, such as 3.14")
    add("--windows", type=int, default=60, help="pairs of windows for each figure of throughput")
    add("--control", action="store_true", help="sample in neither window of a pair, which must read 100%%")
    add("--samples", type=int, default=3000, help="for each figure of accuracy")
    add("--rate", type=int, help="the agent's rate in the accuracy table, to finish sooner")
    add("--agent-only", action="store_true", help="leave py-spy out")
    add("--austin", help="the program of Austin 3, to compare with")
    add("--python315", help="a Python 3.15, to compare with its sampler, on its own targets")
    flags = parser.parse_args()

    python = str(pythons.python_of(flags.python)) if flags.python else sys.executable
    options = Options(
        python=python,
        targets=flags.target or [],
        settings=flags.setting or [],
        users=flags.user or [],
        windows=flags.windows,
        control=flags.control,
        samples=flags.samples,
        rate=flags.rate,
    )
    others = other_samplers(python, not flags.agent_only, flags.austin, flags.python315)
    missed = [miss for name in flags.table or TABLES for miss in TABLES[name](options, others)]
    if missed:
        sys.exit("Outside the limits:\n" + "\n".join(missed))


if __name__ == "__main__":
    main()
