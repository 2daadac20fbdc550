"""`/rules`."""

from typing import Annotated

from fastapi import APIRouter, Query
from starlette.responses import Response

from fleetprof.api.routes.context import Admin, Reader, require_same_name
from fleetprof.api.routes.lists import ListQuery, page_of
from fleetprof.model.base import RuleName
from fleetprof.model.records import Page
from fleetprof.model.rules import Rule, RuleChanges, RuleSet, RuleSpec, RuleSwitch

router = APIRouter(tags=["rules"])


@router.get("/rules", response_model=Page[Rule])
async def list_rules(ctx: Reader, query: Annotated[ListQuery, Query()]) -> Response:
    """Each rule, with its latest check and firing."""
    return page_of(Rule, await ctx.services.rules.visible(ctx.caller), lambda rule: rule.name, query)


@router.post("/rules", status_code=201)
async def create_rule(ctx: Admin, spec: RuleSpec) -> Rule:
    """Sending the same rule again changes nothing. A different rule with the same name is refused."""
    return await ctx.services.rules.create(ctx.caller, spec)


@router.put("/rules")
async def apply_rules(ctx: Admin, wanted: RuleSet) -> RuleChanges:
    """Creates or replaces each of these rules, all or none. Others stay, unless `prune` is set."""
    return await ctx.services.rules.apply(ctx.caller, wanted)


@router.get("/rules/{name}")
async def get_rule(ctx: Reader, name: RuleName) -> Rule:
    """One rule, with its latest check and firing."""
    return await ctx.services.rules.named(ctx.caller, name)


@router.put("/rules/{name}")
async def replace_rule(ctx: Admin, name: RuleName, spec: RuleSpec) -> Rule:
    """Creates or replaces it. It keeps its firings and its cooldowns."""
    require_same_name(name, spec.name)
    return await ctx.services.rules.replace(ctx.caller, spec)


@router.patch("/rules/{name}")
async def switch_rule(ctx: Admin, name: RuleName, switch: RuleSwitch) -> Rule:
    """Turns a rule off or on."""
    return await ctx.services.rules.switch(ctx.caller, name, switch.enabled)


@router.delete("/rules/{name}", status_code=204)
async def delete_rule(ctx: Admin, name: RuleName) -> None:
    """Its captures stay until they expire."""
    await ctx.services.rules.delete(ctx.caller, name)
