"""The tables of kinds, options, formats and defaults, as a JavaScript module for the pages."""

import json
from typing import Any

from fleetprof.model.destinations import DEFAULT_FORMAT, FORMAT_BY_HOST, MAX_NOTIFIED
from fleetprof.model.formats import FORMATS
from fleetprof.model.kinds import CENSUS_KINDS, DUMP_KINDS, KINDS, PAUSE_EFFECT, TRACED_KINDS
from fleetprof.model.options import OPTIONS, Switches
from fleetprof.model.recorders import DEFAULT_KEEP
from fleetprof.model.rules import CONDITIONS, EVERY_PROCESS, RuleSpec

# A form's values for the fields that the API requires. For a memory rule the form suggests a census, as the
# docs advise. The API's own default stays `cpu`, because released programs rely on it.
_SUGGESTED: dict[str, dict[str, Any]] = {
    "cpu": {"condition": {"above_cores": 0.9}},
    "rss_growth": {"condition": {"by_bytes": "200MiB"}, "capture": {"kind": "heap"}},
    "memory_limit": {"capture": {"kind": "heap"}},
    "interval": {"condition": {"every": "1h"}},
}


def _new_rule(type: str) -> dict[str, Any]:
    """A rule of this type, with the API's defaults filled in."""
    given = _SUGGESTED.get(type, {})
    condition = {"type": type, **given.get("condition", {})}
    spec = RuleSpec.model_validate(
        {**given, "name": "new", "selector": EVERY_PROCESS, "condition": condition}
    )
    return {**spec.model_dump(mode="json", exclude={"name", "selector"}), "derived": spec.derived}


def tables_module() -> str:
    kinds = {
        name: {
            "label": kind.label,
            "purpose": kind.purpose,
            "isDump": name in DUMP_KINDS,
            "isCensus": name in CENSUS_KINDS,
            "isTraced": name in TRACED_KINDS,
        }
        for name, kind in KINDS.items()
    }
    options = {name: {"label": option.label, "kinds": option.kinds} for name, option in OPTIONS.items()}
    tables = {
        "KINDS": kinds,
        "OPTIONS": options,
        "PAUSE_EFFECT": PAUSE_EFFECT,
        "SWITCHES": list(Switches.model_fields),
        "FORMATS": [{"name": name, **format._asdict()} for name, format in FORMATS.items() if format.label],
        "NEW_RULES": {type: _new_rule(type) for type in CONDITIONS},
        "NEW_RECORDER": {"keep": DEFAULT_KEEP},
        "NEW_DESTINATION": {"format": DEFAULT_FORMAT, "formatByHost": FORMAT_BY_HOST},
        "MAX_NOTIFIED": MAX_NOTIFIED,
    }
    return "".join(f"export const {name} = {json.dumps(table)};\n" for name, table in tables.items())
