import ast
import re
from pathlib import Path

import pytest

from fleetprof import FleetprofError
from fleetprof.model.codes import ErrorCode, FindingCode, HealthCode, WarningCode

ROOT = Path(__file__).parents[3]
CODES = {code for table in (ErrorCode, WarningCode, FindingCode, HealthCode) for code in table}
ERRORS = {FleetprofError.__name__, *(error.__name__ for error in FleetprofError.__subclasses__())}


def is_a_code(node):
    """`x.code` or `x["code"]`."""
    return "code" in (getattr(node, "attr", None), getattr(getattr(node, "slice", None), "value", None))


def codes_written_as_text(source):
    """String literals that are given as a code, or compared with one."""
    for node in ast.walk(ast.parse(source)):
        given = []
        if isinstance(node, ast.Call):
            given = [keyword.value for keyword in node.keywords if keyword.arg == "code"]
            given += node.args[:1] if getattr(node.func, "id", None) in ERRORS else []
        elif isinstance(node, ast.Compare) and is_a_code(node.left):
            given = [item for side in node.comparators for item in getattr(side, "elts", [side])]
        yield from (item.value for item in given if isinstance(item, ast.Constant) and item.value)


def test_every_code_in_the_source_comes_from_the_table():
    sources = [path for root in ("orchestrator", "workers") for path in (ROOT / root).rglob("*.py")]
    assert {
        (path.name, code) for path in sources for code in codes_written_as_text(path.read_text())
    } == set()


@pytest.mark.parametrize(
    "source", ['RequestRefused("new", "")', 'Notice(code="new", detail="")', 'error.code in (A, "new")']
)
def test_a_code_written_as_text_is_found(source):
    assert list(codes_written_as_text(source)) == ["new"]


def test_the_web_pages_test_only_for_known_codes():
    scripts = "".join(path.read_text() for path in (ROOT / "orchestrator").rglob("*.js"))
    tested = set(re.findall(r'\.code [!=]== "(\w+)"', scripts))
    assert tested and tested <= CODES


def rows_under(heading):
    """The cells of each row of the tables in one section of docs/codes.md, by the code in its first cell."""
    section = (ROOT / "docs/codes.md").read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    rows = [line.strip("| ").split(" | ") for line in section.splitlines() if line.startswith("| `")]
    return {row[0].strip("`"): row[1:] for row in rows}


@pytest.mark.parametrize(
    ("table", "heading"),
    [(ErrorCode, "Errors"), (WarningCode, "Warnings"), (FindingCode, "Findings"), (HealthCode, "Health")],
)
def test_the_docs_list_exactly_the_codes_in_the_table(table, heading):
    assert set(rows_under(heading)) == set(table)


def test_the_docs_give_each_errors_status():
    rows = rows_under("Errors")
    statuses = {code: int(cells[0]) for code, cells in rows.items() if cells[0].isdigit()}
    assert statuses == {code: code.http_status for code in ErrorCode if code.http_status}


def test_an_error_without_a_remedy_gets_the_tables():
    assert FleetprofError(ErrorCode.AGENT_RESTARTED, "").remedy == "Submit it again."
    assert FleetprofError(ErrorCode.AGENT_RESTARTED, "", "Wait.").remedy == "Wait."


def test_an_error_made_by_a_user_or_from_a_reply_is_left_as_it_is():
    assert FleetprofError("agent_restarted", "x").args == ("agent_restarted", "x", "")
    assert type(FleetprofError(ErrorCode.NOT_FOUND, "x").code) is str
