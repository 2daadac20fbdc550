from datetime import UTC, datetime

import pytest

from fleetprof.api.alerts.mapping import fallback_for, selector_for, used_labels
from fleetprof.api.alerts.responder import _choose
from fleetprof.api.fleet.processes import AgentListing
from fleetprof.common.errors import FleetprofError
from fleetprof.common.globs import has_labels
from fleetprof.model.alerts import AlertGroup
from fleetprof.model.nodes import Process, Registration
from fleetprof.model.rules import RuleSpec
from fleetprof.store.nodes import KnownNode

NODES = [
    KnownNode(
        name, Registration.model_construct(host=host, host_address=own, labels={}), datetime.now(UTC), True, 0
    )
    for name, host, own in [
        ("web-1", "10.0.0.1", "192.0.2.1"),
        ("web-2.example.com", "fd00::2", None),
        ("10", "10.0.0.3", None),
    ]
]


def mapped(labels, map=None, **rule):
    spec = RuleSpec(name="r", condition={"type": "alert", "map": map}, **rule)
    return selector_for(spec.selector, spec.condition, used_labels(spec.condition, labels), NODES)


@pytest.mark.parametrize(
    ("instance", "node"),
    [
        ("web-1", "web-1"),
        ("WEB-1.prod.example.com:9100", "web-1"),
        ("10.0.0.1:9100", "web-1"),
        ("192.0.2.1:9100", "web-1"),
        ("https://web-1:8443/healthz", "web-1"),
        ("web-2:9100", "web-2.example.com"),
        ("[fd00::2]:9100", "web-2.example.com"),
        ("fd00::2", "web-2.example.com"),
    ],
)
def test_an_instance_names_a_node(instance, node):
    assert mapped({"instance": instance, "pod": ""}).nodes == [node]


def test_a_pods_instance_is_not_taken_for_a_node():
    selector = mapped({"pod": "api-1", "namespace": "shop", "instance": "10.42.0.7:8000"})
    assert (selector.labels, selector.nodes) == ({"k8s_pod": "api-1", "k8s_namespace": "shop"}, ["*"])


@pytest.mark.parametrize(
    ("labels", "map", "nodes"),
    [
        ({"instance": "192.0.2.1:9100"}, None, ["web-1"]),
        ({"node": "10", "instance": "192.0.2.1:9100"}, None, ["10"]),
        ({"instance": "10.42.0.7:8000"}, None, None),
        ({}, None, None),
        ({"instance": "192.0.2.1:9100"}, {"pod": "k8s_pod"}, None),
    ],
)
def test_a_pod_falls_back_only_to_a_node_that_the_alert_names(labels, map, nodes):
    spec = RuleSpec(name="r", condition={"type": "alert", "map": map}, selector={"match": "gunicorn"})
    used = used_labels(spec.condition, {"pod": "exporter", **labels})
    fallback = fallback_for(spec.selector, spec.condition, used, NODES)

    assert (fallback and (fallback.node.nodes, fallback.node.match)) == (nodes and (nodes, "gunicorn"))


def test_an_alert_about_a_whole_service_takes_the_rules_selector():
    assert str(mapped({"job": "shop"}, selector={"match": "gunicorn"})) == "'gunicorn' in the command line"


def test_a_pod_with_python_outside_the_rules_selector_does_not_fall_back():
    spec = RuleSpec(name="r", condition={"type": "alert"}, selector={"match": "gunicorn"})
    arguments = spec.selector, spec.condition, {"pod": "jobs-1", "node": "web-1"}, NODES
    first, fallback = selector_for(*arguments), fallback_for(*arguments)
    celery = Process.model_construct(
        node_id="web-1", pid=7, process_key="k", command="celery", labels={"k8s_pod": "jobs-1"}
    )
    listing = AgentListing(nodes={"web-1": {}}, processes=[celery])

    assert _choose(first, fallback, listing) is first
    assert _choose(first, fallback, AgentListing(nodes={"web-1": {}})) is fallback.node


def test_a_labels_value_is_no_glob():
    assert not has_labels({"k8s_pod": "api-1"}, mapped({"pod": "*"}).labels)


@pytest.mark.parametrize(
    ("labels", "rule", "reason"),
    [
        ({"job": "shop"}, {}, "the rule has no selector"),
        ({"pod": "a"}, {"map": {"shard": "shard"}}, "no label shard"),
        ({"instance": "10.9.9.9:1"}, {}, "No node has the id or the address 10.9.9.9"),
        ({"instance": "web-2.example.org"}, {}, "No node has"),
        ({"instance": "[broken"}, {}, "No node has"),
        ({"instance": "web-1"}, {"selector": {"nodes": ["db-*"]}}, "outside the rule's selector"),
        ({"pod": "db-1"}, {"selector": {"labels": {"k8s_pod": "api-*"}}}, "outside the rule's selector"),
        ({"pod": "*" * 200}, {}, "too long"),
    ],
)
def test_an_alert_never_widens_its_rule(labels, rule, reason):
    with pytest.raises(FleetprofError, match=reason):
        mapped(labels, **rule)


def test_grafanas_fields_and_nanoseconds_are_taken():
    alert = {
        "labels": {},
        "startsAt": "2026-01-02T09:52:26.739266876+02:00",
        "values": {"B": 4.2},
        "panelURL": "",
    }
    [parsed] = AlertGroup.model_validate({"version": "1", "orgId": 1, "alerts": [alert]}).alerts
    assert parsed.starts_at == datetime(2026, 1, 2, 7, 52, 26, 739266, UTC)


def test_notify_takes_one_name_too():
    rule = {"name": "r", "selector": {"match": "x"}, "condition": {"type": "memory_limit"}}
    assert RuleSpec(**rule, notify="oncall").model_dump()["notify"] == ["oncall"]
