from pathlib import Path
from typing import get_args

import pytest
from pydantic import ValidationError

from fleetprof import ProfileRecord
from fleetprof.model.formats import FORMATS
from fleetprof.model.kinds import KINDS, Kind
from fleetprof.model.options import OPTIONS, CaptureOptions, OptionArguments
from fleetprof_protos.v1.reporter_pb2 import GetProfilingStatsRequest
from fleetprof_workers.agent.settings import AgentSettings

DOCS = Path(__file__).parents[3] / "docs"
VALUES = {"rate": 50, "sampling": "pausing", "repeat": 3, "interval": 2, "last": 60, "before": "1m"}
VALUES |= {"since": "2026-03-01T12:00Z", "until": "2026-03-01T12:05Z"}


def test_the_kinds_type_and_table_agree():
    assert get_args(Kind) == tuple(KINDS)


def test_every_option_reaches_the_client_the_record_and_the_agent():
    assert set(OptionArguments.__annotations__) == {"duration", *OPTIONS}
    assert set(OPTIONS) <= set(ProfileRecord.model_fields)
    assert set(OPTIONS) <= set(GetProfilingStatsRequest.DESCRIPTOR.fields_by_name)


def test_every_permission_is_a_setting_of_the_agent_that_is_off_by_default():
    needed = [spec.permission for spec in (*KINDS.values(), *OPTIONS.values()) if spec.permission]
    assert {AgentSettings.model_fields[permission.setting].default for permission in needed} == {False}


@pytest.mark.parametrize("name", OPTIONS)
def test_an_option_is_refused_by_the_kinds_that_it_does_not_go_with(name):
    given = {name: VALUES.get(name, True)}
    for kind in KINDS:
        if kind in OPTIONS[name].kinds:
            assert CaptureOptions(kind=kind, **given, **({"last": 60} if name == "until" else {})).uses(name)
        else:
            with pytest.raises(ValidationError, match=f"`{name}` goes with kind .*, not {kind}"):
                CaptureOptions(kind=kind, **given)


@pytest.mark.parametrize(("table", "page"), [(KINDS, "api.md"), (OPTIONS, "api.md"), (FORMATS, "formats.md")])
def test_the_docs_have_every_row_of_the_table(table, page):
    rows = "".join(line for line in (DOCS / page).read_text().splitlines() if line.startswith("|"))
    assert [name for name in table if f"`{name}`" not in rows] == []
