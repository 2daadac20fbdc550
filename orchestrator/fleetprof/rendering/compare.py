"""Renders the comparison of two results."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from fleetprof.formats.catalog import DIFF_RENDERERS
from fleetprof.formats.diff.report import DiffReport
from fleetprof.profile.diff.compare import diff
from fleetprof.profile.meaning.entry_points import with_application
from fleetprof.rendering.sources import ResultSource


def compare(
    base_id: str,
    new_id: str,
    max_regression: float,
    format: str,
    app: Sequence[str],
    sources: Iterable[ResultSource],
) -> bytes:
    base, new = (source.load({}) for source in sources)
    sides = with_application(base.profile, app), with_application(new.profile, app)
    # A package that either side shows to be the application's is that on both.
    packages = tuple(sorted({*sides[0].packages, *sides[1].packages}))
    before, after = (replace(side, packages=packages) for side in sides)
    changes = diff(
        before,
        after,
        max_regression=max_regression,
        base_missing=base.missing,
        new_missing=new.missing,
        base_id=base_id,
        new_id=new_id,
    )
    return DIFF_RENDERERS[format](DiffReport(changes, before, after))
