from pathlib import Path

from fleetprof.runtime.settings import flag_of
from support.surface import SETTINGS, surface


def test_the_public_surface_is_the_one_in_the_snapshot():
    """Whatever has been released must stay. To add to it, rewrite the snapshot as support/surface.py says."""
    assert surface() == Path(__file__).with_name("public_surface.txt").read_text().splitlines()


def test_every_setting_is_documented():
    page = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    flags = {flag_of(field) for cls in SETTINGS.values() for field in cls.model_fields}
    assert sorted(flag for flag in flags if f"`{flag}`" not in page) == []
