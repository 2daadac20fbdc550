"""`POST /profiles` and `POST /batches`."""

from typing import Annotated

from fastapi import APIRouter, Header
from starlette.responses import Response

from fleetprof.api.http.middleware import PREFIX
from fleetprof.api.routes.context import Profiler
from fleetprof.api.routes.lists import json_response
from fleetprof.model.nodes import PlannedTarget
from fleetprof.model.records import BatchRecord, Page, ProfileRecord
from fleetprof.model.requests import BatchRequest, ProfileRequest

router = APIRouter()

IdempotencyKey = Annotated[
    str | None,
    Header(max_length=255, description="For a day, the same key gives this token the same record."),
]
CallerKey = Annotated[
    str, Header(max_length=253, description="The caller's process, which is never selected.")
]


@router.post("/profiles", status_code=202, response_model=ProfileRecord, tags=["profiles"])
async def submit_profile(
    ctx: Profiler, request: ProfileRequest, idempotency_key: IdempotencyKey = None
) -> Response:
    """Queues a capture, and answers at once with its `profiling_id`."""
    record = await ctx.services.submitter.profile(ctx.caller, request, idempotency_key)
    return json_response(record.as_profile(ctx.site), 202, {"Location": f"{PREFIX}/profiles/{record.id}"})


@router.post(
    "/batches",
    status_code=202,
    response_model=BatchRecord,
    responses={200: {"model": Page[PlannedTarget], "description": "A dry run's targets"}},
    tags=["batches"],
)
async def submit_batch(
    ctx: Profiler,
    request: BatchRequest,
    idempotency_key: IdempotencyKey = None,
    x_process_key: CallerKey = "",
) -> Response:
    """Answers at once with a `batch_id`. The selector is resolved afterwards, from fresh process lists."""
    submitter = ctx.services.submitter
    if request.dry_run:
        return json_response(await submitter.dry_run(ctx.caller, request, x_process_key))
    record = await submitter.batch(ctx.caller, request, idempotency_key, x_process_key)
    return json_response(record.as_batch(ctx.site), 202, {"Location": f"{PREFIX}/batches/{record.id}"})
