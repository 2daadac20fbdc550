"""`/rules`."""

from typing import Annotated

from fastapi import APIRouter, Query
from starlette.responses import Response

from fleetprof.api.routes.context import Admin, Reader
from fleetprof.api.routes.lists import ListQuery, page_of
from fleetprof.model.records import Page
from fleetprof.model.rules import Rule, RuleChanges, RuleName, RuleSet, RuleSpec, RuleSwitch

router = APIRouter(tags=["rules"])


@router.get("/rules", response_model=Page[Rule])
async def list_rules(asking: Reader, query: Annotated[ListQuery, Query()]) -> Response:
    """Each rule, with what it has done lately."""
    return page_of(Rule, await asking.services.rules.visible(asking.caller), lambda rule: rule.name, query)


@router.post("/rules", status_code=201)
async def create_rule(asking: Admin, spec: RuleSpec) -> Rule:
    """Sending the same rule again changes nothing. Another with a name that is taken is refused."""
    return await asking.services.rules.create(asking.caller, spec)


@router.put("/rules")
async def apply_rules(asking: Admin, wanted: RuleSet) -> RuleChanges:
    """Creates or replaces each of these rules, all or none. Others stay, unless `prune` is set."""
    return await asking.services.rules.apply(asking.caller, wanted)


@router.get("/rules/{name}")
async def get_rule(asking: Reader, name: RuleName) -> Rule:
    """One rule, with what it has done lately."""
    return await asking.services.rules.named(asking.caller, name)


@router.patch("/rules/{name}")
async def switch_rule(asking: Admin, name: RuleName, switch: RuleSwitch) -> Rule:
    """Turns a rule off or on."""
    return await asking.services.rules.switch(asking.caller, name, switch.enabled)


@router.delete("/rules/{name}", status_code=204)
async def delete_rule(asking: Admin, name: RuleName) -> None:
    """Its captures stay until they expire."""
    await asking.services.rules.delete(asking.caller, name)
