"""Everything that the routes and the upkeep work with, built once from the settings."""

from fleetprof.agent_client import Agents
from fleetprof.api.auth.callers import Access
from fleetprof.api.auth.sessions import Sessions
from fleetprof.api.captures.batch_resolver import Resolver
from fleetprof.api.captures.long_polls import Waiters
from fleetprof.api.captures.submitter import Submitter
from fleetprof.api.fleet.locator import Locator
from fleetprof.api.fleet.processes import Fleet
from fleetprof.api.health.monitor import Monitor
from fleetprof.api.results.renderer import Results
from fleetprof.api.rules.engine import Engine
from fleetprof.api.rules.firer import Firer
from fleetprof.api.rules.manager import RuleBook
from fleetprof.api.settings import ApiSettings
from fleetprof.store.audit import Audit
from fleetprof.store.batches import Batches
from fleetprof.store.connection import Database
from fleetprof.store.health import HealthStore
from fleetprof.store.nodes import Nodes
from fleetprof.store.records import Records, StoreLimits
from fleetprof.store.rules import RuleStore
from fleetprof.store.sessions import Grants
from fleetprof.store.tokens import Tokens


class Services:
    def __init__(self, settings: ApiSettings) -> None:
        self.settings = settings
        limits = StoreLimits(
            max_queued=settings.max_queued,
            start_timeout=settings.start_timeout,
            retention=settings.retention,
            budget_bytes=settings.store_budget_bytes,
            captures_off=settings.disable_captures,
        )
        self.database = Database(settings.redis_url)
        self.records = Records(self.database, limits)
        self.batches = Batches(self.database, self.records)
        self.nodes = Nodes(self.database)
        self.tokens = Tokens(self.database)
        self.audit = Audit(self.database)

        self.agents = Agents(settings.agent_ca_file, settings.agent_tls_name)
        self.access = Access(settings, self.tokens)
        self.sessions = Sessions(self.access, Grants(self.database))
        self.waiters = Waiters(self.records)
        self.locator = Locator(self.nodes)
        self.fleet = Fleet(self.nodes, self.agents, settings.agent_timeout)
        self.resolver = Resolver(self.batches, self.nodes, self.fleet, settings.max_targets)
        self.submitter = Submitter(settings, self.records, self.batches, self.locator, self.resolver)
        self.results = Results(self.records, self.batches)
        rule_store = RuleStore(self.database)
        self.rules = RuleBook(settings, rule_store, self.records)
        self.monitor = Monitor(settings, HealthStore(self.database), self.nodes, self.records, self.rules)
        firer = Firer(rule_store, self.submitter)
        self.rule_engine = Engine(
            rule_store, self.nodes, self.fleet, firer, self.monitor.readings, settings.rule_period
        )

    async def close(self) -> None:
        await self.resolver.close()
        self.results.close()
        self.agents.close()
        await self.database.close()
