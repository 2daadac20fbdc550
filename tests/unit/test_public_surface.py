from pathlib import Path

import pytest

from fleetprof.runtime.settings import flag_of
from support.released_names import gone_without_a_step, released
from support.surface import SETTINGS, surface

ROOT = Path(__file__).parents[2]


def test_no_name_that_a_release_documented_is_gone_without_an_upgrade_step():
    gone = gone_without_a_step(released(), surface(), (ROOT / "CHANGELOG.md").read_text())
    assert not gone, (
        "Restore these, or add a step under Upgrading in CHANGELOG.md that names each in backticks and says "
        "that it is gone, removed, renamed or replaced:\n" + "\n".join(gone)
    )


@pytest.mark.parametrize(
    ("changelog", "is_enough"),
    [
        ("### Upgrading\n\n- `DELETE /rules/NAME` is gone, and so is\n  `--keep`.\n", True),
        ("### Upgrading\n\n- Removed:\n  - `DELETE /rules/NAME`\n  - `--keep`\n", True),
        ("### Upgrading\n\n- `DELETE /rules/NAME` and --keep are gone.\n", False),
        ("### Upgrading\n\n- `DELETE /rules/NAME` and `--keep-running` are gone.\n", False),
        ("### Upgrading\n\n- `DELETE /rules` and `--keep` are gone.\n", False),
        ("### Upgrading\n\n- `DELETE /rules/NAME` is gone.\n- Give `--keep` a unit.\n", False),
        ("### Upgrading\n\n## Earlier\n\n- `DELETE /rules/NAME` and `--keep` are gone.\n", False),
    ],
)
def test_only_a_step_that_names_what_went_lets_it_go(changelog, is_enough):
    route, command = ("route", "DELETE /api/v1/rules/*"), ("command", "fleetprof demo")
    promised = {route, (*route, "reply", "name"), command, (*command, "--keep")}
    today = {command, (*command, "--new")}
    assert (gone_without_a_step(promised, today, changelog) == []) == is_enough


def test_every_setting_is_documented():
    page = (ROOT / "docs/settings.md").read_text()
    flags = {flag_of(field) for cls in SETTINGS.values() for field in cls.model_fields}
    assert sorted(flag for flag in flags if f"`{flag}`" not in page) == []
