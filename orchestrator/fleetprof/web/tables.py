"""The tables of kinds, options, formats and duration units, as a JavaScript module for the pages."""

import json

from fleetprof.common.amounts import SECONDS_PER_UNIT
from fleetprof.model.formats import FORMATS
from fleetprof.model.kinds import CENSUS_KINDS, DUMP_KINDS, KINDS, TRACED_KINDS
from fleetprof.model.options import OPTIONS, PAUSE_EFFECT, Switches


def tables_module() -> str:
    kinds = {
        name: {
            "label": kind.label,
            "purpose": kind.purpose,
            "isDump": name in DUMP_KINDS,
            "isCensus": name in CENSUS_KINDS,
            "isTraced": name in TRACED_KINDS,
            "agentFlag": kind.permission.flag if kind.permission else f"--allow-kind {name}",
        }
        for name, kind in KINDS.items()
    }
    options = {
        name: {
            "label": option.label,
            "kinds": option.kinds,
            "agentFlag": option.permission and option.permission.flag,
        }
        for name, option in OPTIONS.items()
    }
    tables = {
        "KINDS": kinds,
        "OPTIONS": options,
        "PAUSE_EFFECT": PAUSE_EFFECT,
        "SWITCHES": list(Switches.model_fields),
        "FORMATS": [{"name": name, **format._asdict()} for name, format in FORMATS.items() if format.label],
        "SECONDS_PER_UNIT": SECONDS_PER_UNIT,
    }
    return "".join(f"export const {name} = {json.dumps(table)};\n" for name, table in tables.items())
