"""What each fault costs with default settings, on real processes. Prints a Markdown table.

    python benchmarks/faults.py [PYTEST ARGUMENTS, such as -k redis]

These are the tests of tests/integration/faults, without the flags that shorten their waits, with longer
outages, and with each time held to its limit. It takes about ten minutes. Network cuts need root.
"""

import os
import platform
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1] / "tests" / "integration" / "faults"


class Table:
    # The tests take their pace from whether a plugin of this name is present.
    __name__ = "long-faults"

    def __init__(self) -> None:
        self.rows = ["| Fault | Outcome | Measured | Limit |", "|---|---|---|---|"]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call":
            for _, figure in report.user_properties:
                assert isinstance(figure, tuple)
                fault, outcome, seconds, limit = figure
                measured = "" if seconds is None else f"{seconds:.2f} s"
                self.rows.append(f"| {fault} | {outcome} | {measured} | {f'{limit} s' if limit else ''} |")
        if not report.passed:
            self.rows.append(f"| `{report.head_line}` | **{report.outcome}** | | |")


def main() -> int:
    table = Table()
    with redirect_stdout(sys.stderr):
        status = pytest.main([str(TESTS), "-q", "--timeout=900", *sys.argv[1:]], plugins=[table])
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
    print("\n".join(table.rows))
    return status


if __name__ == "__main__":
    sys.exit(main())
