"""`GET /diff`."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import Field
from starlette.responses import Response

from fleetprof.api.routes.context import Reader
from fleetprof.api.routes.downloads import ANY_FORMAT, download
from fleetprof.api.routes.lists import Packages, Text
from fleetprof.formats.catalog import DIFF_RENDERERS
from fleetprof.model.base import Request
from fleetprof.model.diff import DEFAULT_MAX_REGRESSION, Diff

router = APIRouter(tags=["diff"])


class DiffQuery(Request):
    base: Text
    new: Text
    max_regression: float = Field(DEFAULT_MAX_REGRESSION, ge=0, description="In percentage points.")
    app: Packages = Field([], description="The installed packages that are your own code.")
    format: Text = Field("summary", description=", ".join(DIFF_RENDERERS))


@router.get("/diff", response_model=Diff, responses=ANY_FORMAT)
async def diff(ctx: Reader, query: Annotated[DiffQuery, Query()]) -> Response:
    """Compares two profiles or batches of one kind, function by function."""
    base, new = await ctx.record(query.base), await ctx.record(query.new)
    renderer = ctx.services.renderer
    return download(await renderer.compare(base, new, query.max_regression, query.format, query.app))
