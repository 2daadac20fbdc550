"""`/hooks`: what other systems call."""

from fastapi import APIRouter

from fleetprof.api.routes.context import Profiler
from fleetprof.model.alerts import AlertGroup, AlertReceipt

router = APIRouter(tags=["rules"])


@router.post("/hooks/alertmanager")
async def take_alerts(ctx: Profiler, group: AlertGroup) -> AlertReceipt:
    """The webhook of Alertmanager or Grafana. Alerts are stored before the reply, and acted on after it."""
    return await ctx.services.alerts.take(ctx.caller, group.alerts)
