"""`GET /processes`."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field
from starlette.responses import Response

from fleetprof.api.fleet.processes import meets, once_each
from fleetprof.api.routes.context import Reader
from fleetprof.api.routes.lists import ListQuery, Pairs, Text, as_mapping, page_of
from fleetprof.common.globs import has_wildcard
from fleetprof.model.base import Globs
from fleetprof.model.nodes import Process
from fleetprof.model.records import Page
from fleetprof.model.requests import Selector

router = APIRouter(tags=["nodes"])


class ProcessesQuery(ListQuery):
    match: Text | None = Field(None, description="A substring of the command line or title.")
    node_id: Globs = Field([], description="Globs.")
    label: Pairs = Field([], description="KEY=GLOB")
    user: Text | None = None
    pid: int | None = None


@router.get("/processes", response_model=Page[Process])
async def list_processes(asking: Reader, query: Annotated[ProcessesQuery, Query()]) -> Response:
    """Asks the agents now. A node that is down or slow becomes a warning beside the others' answers."""
    selector = Selector.model_construct(
        match=query.match, labels=as_mapping(query.label), nodes=query.node_id
    )
    if names := [name for name in query.node_id if not has_wildcard(name)]:
        directory = await asking.services.locator.directory(asking.caller)
        for name in names:
            directory.named(name)
    survey = await asking.services.fleet.survey(selector, asking.caller.token.labels, measure_cpu=True)
    found = once_each(
        process
        for process in survey.processes
        if meets(process, selector)
        and query.user in (None, process.user)
        and query.pid in (None, process.pid)
        # A search from the command line would always find itself.
        and not (query.match and process.labels.get("role") == "fleetprof-cli")
    )
    return page_of(Process, found, lambda p: f"{p.node_id}!{p.pid:010d}", query, survey.warnings)
