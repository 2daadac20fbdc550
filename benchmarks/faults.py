"""What each fault costs with default settings, on real processes. Prints a Markdown table.

    python benchmarks/faults.py [PYTEST ARGUMENTS, such as -k redis]

It runs tests/integration/faults at their long pace, as `./run test --all` does, and also fails if a time is
over its limit. It takes about ten minutes with `-k 'not storm'`, and the storm up to an hour more.
Network cuts need root.
"""

import os
import platform
import sys
from contextlib import redirect_stdout
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1] / "tests" / "integration" / "faults"


class Table:
    def __init__(self) -> None:
        self.rows = ["| Fault | Outcome | Measured | Limit |", "|---|---|---|---|"]
        self.over_limit = False

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        items[:] = [item for item in items if item.get_closest_marker("long")]

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.when == "call":
            for _, figure in report.user_properties:
                assert isinstance(figure, tuple)
                fault, outcome, seconds, limit = figure
                measured = "" if seconds is None else f"{seconds:.2f} s"
                if limit and seconds > limit:
                    self.over_limit, measured = True, f"**{measured}**"
                self.rows.append(f"| {fault} | {outcome} | {measured} | {f'{limit} s' if limit else ''} |")
        if not report.passed:
            self.rows.append(f"| `{report.head_line}` | **{report.outcome}** | | |")


def main() -> int:
    table = Table()
    with redirect_stdout(sys.stderr):
        status = pytest.main([str(TESTS), "-q", "--all", *sys.argv[1:]], plugins=[table])
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}\n")
    print("\n".join(table.rows))
    return status or table.over_limit


if __name__ == "__main__":
    sys.exit(main())
