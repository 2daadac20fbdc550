"""Everything that the routes and the control loop use, built once from the settings."""

from fleetprof.agent_client import Agents
from fleetprof.api.alerts.intake import AlertIntake
from fleetprof.api.alerts.responder import AlertResponder
from fleetprof.api.auth.callers import Authenticator
from fleetprof.api.auth.sessions import Sessions
from fleetprof.api.captures.batch_resolver import BatchResolver
from fleetprof.api.captures.long_polls import LongPolls
from fleetprof.api.captures.submitter import Submitter
from fleetprof.api.fleet.locator import Locator
from fleetprof.api.fleet.processes import ProcessLister
from fleetprof.api.fleet.refusals import ProtocolGate
from fleetprof.api.health.monitor import Monitor
from fleetprof.api.notifications.manager import DestinationManager
from fleetprof.api.notifications.notifier import Notifier
from fleetprof.api.recorders.assigner import Assigner
from fleetprof.api.recorders.manager import RecorderManager
from fleetprof.api.results.renderer import Renderer
from fleetprof.api.rules.engine import RuleEngine
from fleetprof.api.rules.firer import Firer
from fleetprof.api.rules.manager import RuleManager
from fleetprof.api.settings import ApiSettings
from fleetprof.store.alerts import AlertStore
from fleetprof.store.audit import Audit
from fleetprof.store.batches import Batches
from fleetprof.store.connection import Database
from fleetprof.store.destinations import DestinationStore
from fleetprof.store.health import HealthStore
from fleetprof.store.nodes import Nodes
from fleetprof.store.recorders import RecorderStore
from fleetprof.store.records import Records, StoreLimits
from fleetprof.store.rules import RuleStore
from fleetprof.store.sessions import Grants
from fleetprof.store.tokens import Tokens


class Services:
    def __init__(self, settings: ApiSettings) -> None:
        self.settings = settings
        self.database = Database(settings.redis_url)
        self.records = Records(self.database, StoreLimits.model_validate(settings))
        self.batches = Batches(self.database, self.records)
        self.nodes = Nodes(self.database)
        self.tokens = Tokens(self.database)
        self.audit = Audit(self.database)

        self.agents = Agents(settings.agent_ca_file, settings.agent_tls_name)
        self.authenticator = Authenticator(settings, self.tokens)
        self.sessions = Sessions(self.authenticator, Grants(self.database))
        self.long_polls = LongPolls(self.records)
        self.locator = Locator(self.nodes)
        self.lister = ProcessLister(self.nodes, self.agents, settings.agent_timeout)
        self.resolver = BatchResolver(self.batches, self.nodes, self.lister, settings.max_targets)
        health = HealthStore(self.database)
        self.submitter = Submitter(
            settings,
            self.records,
            self.batches,
            self.locator,
            self.lister,
            self.resolver,
            ProtocolGate(health),
        )
        self.renderer = Renderer(self.records, self.batches)

        rules, recorders = RuleStore(self.database), RecorderStore(self.database)
        alerts, destinations = AlertStore(self.database), DestinationStore(self.database)
        self.rules = RuleManager(settings, rules, self.records, self.nodes, destinations)
        self.alerts = AlertIntake(rules, alerts)
        self.recorders = RecorderManager(recorders, self.nodes, destinations, self.records)
        self.assigner = Assigner(recorders, rules, self.records, self.submitter, destinations)
        self.destinations = DestinationManager(destinations, rules, recorders, settings.public_url)
        self.notifier = Notifier(destinations, self.records, self.renderer, settings.public_url)
        checks = [each.problems for each in (self.rules, self.alerts, self.recorders, self.destinations)]
        self.monitor = Monitor(settings, health, self.nodes, self.records, checks)
        firer = Firer(rules, self.submitter, destinations)
        responder = AlertResponder(alerts, rules, self.nodes, self.lister, firer)
        self.rule_engine = RuleEngine(
            rules, self.lister, firer, responder, self.monitor.readings, settings.rule_period
        )

    async def close(self) -> None:
        await self.resolver.close()
        self.renderer.close()
        self.agents.close()
        await self.database.close()
