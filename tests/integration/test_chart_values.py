"""What the chart renders. tests/acceptance/test_chart.py installs it."""

import base64
import ssl

import pytest
import yaml

from fleetprof._version import __version__
from fleetprof.api.settings import ApiSettings
from fleetprof.model.rules import RuleSpec
from support.containers import ROOT
from support.deployments import agent_pod, manifests, render_chart
from support.manual import code_blocks


def variables_of(workload):
    (container,) = workload["spec"]["template"]["spec"]["containers"]
    return {each["name"]: each.get("value") or each["valueFrom"] for each in container["env"]}


def test_the_chart_has_the_packages_version():
    chart = yaml.safe_load((ROOT / "deploy/chart/Chart.yaml").read_text())

    assert chart["version"] == chart["appVersion"] == __version__


def test_the_manuals_values(tmp_path):
    (example,) = code_blocks("Values", "kubernetes.md")
    (tmp_path / "values.yaml").write_text(example)
    items = manifests(f"--values={tmp_path / 'values.yaml'}")
    wanted = yaml.safe_load(items["ConfigMap", "fleetprof-configuration"]["data"]["wanted.json"])
    (endpoint,) = items["ServiceMonitor", "fleetprof"]["spec"]["endpoints"]
    api = variables_of(items["Deployment", "fleetprof-api"])

    assert [RuleSpec(**each).name for each in wanted["rules"]] == ["busy-node"]
    assert endpoint["authorization"]["credentials"] == api["FLEETPROF_READ_TOKEN"]["secretKeyRef"]
    assert (
        api["FLEETPROF_PUBLIC_URL"] == f"https://{items['Ingress', 'fleetprof']['spec']['rules'][0]['host']}"
    )


def test_settings_reach_their_part_as_they_were_written(tmp_path):
    values = {"api": {"settings": {"store_budget_bytes": 4_000_000_000, "log-format": "text"}}}
    values["agent"] = {"settings": {"deny_command": ["*a,b*", "$(HOME)"], "allow_source": True}}
    (tmp_path / "values.yaml").write_text(yaml.safe_dump(values))
    items = manifests(f"--values={tmp_path / 'values.yaml'}")
    api, agent = (
        variables_of(items[key])
        for key in [("Deployment", "fleetprof-api"), ("DaemonSet", "fleetprof-agent")]
    )

    assert (api["FLEETPROF_STORE_BUDGET_BYTES"], api["FLEETPROF_LOG_FORMAT"]) == ("4000000000", "text")
    assert (agent["FLEETPROF_DENY_COMMAND"], agent["FLEETPROF_ALLOW_SOURCE"]) == (
        '["*a,b*","$$(HOME)"]',
        "true",
    )
    unknown = {name.removeprefix("FLEETPROF_").lower() for name in api} - ApiSettings.model_fields.keys()
    assert unknown == {"redis_password", "url", "ca_file", "token"}


def test_an_outside_redis_and_outside_secrets():
    items = manifests("--set=redis.existingSecret=theirs,secrets.create=false")
    url = variables_of(items["Deployment", "fleetprof-worker"])["FLEETPROF_REDIS_URL"]

    assert url == {"secretKeyRef": {"name": "theirs", "key": "url"}}
    assert not {kind for kind, _ in items} & {"Secret", "StatefulSet"}


@pytest.mark.parametrize(
    ("version", "has_field"), [("1.25.0", False), ("1.29.9-eks-a1", False), ("1.30.1-gke.1", True)]
)
def test_apparmor_is_lifted_as_each_version_expects(version, has_field):
    pod = agent_pod(f"--kube-version={version}")

    assert ("appArmorProfile" in pod["spec"]["containers"][0]["securityContext"]) == has_field
    assert ("unconfined" in pod["metadata"]["annotations"].values()) != has_field


def test_the_certificate_passes_a_strict_check_for_each_of_its_names(tmp_path):
    items = manifests("--set=api.names={prof.example,192.0.2.7,2001:db8::7}")
    pair, ca = items["Secret", "fleetprof-api-tls"]["data"], items["Secret", "fleetprof-ca"]["data"]
    (tmp_path / "pair").write_bytes(base64.b64decode(pair["tls.crt"]) + base64.b64decode(pair["tls.key"]))
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(tmp_path / "pair")
    trusting = ssl.create_default_context(cadata=base64.b64decode(ca["ca.crt"]).decode())
    trusting.verify_flags |= ssl.VERIFY_X509_STRICT

    def shake_hands(name):
        there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
        client = trusting.wrap_bio(back, there, server_hostname=name)
        for side in (client, serving.wrap_bio(there, back, server_side=True)):
            with pytest.raises(ssl.SSLWantReadError):
                side.do_handshake()
        client.do_handshake()

    for name in ("fleetprof-api.fleetprof.svc", "localhost", "prof.example", "192.0.2.7", "2001:db8::7"):
        shake_hands(name)
    with pytest.raises(ssl.SSLCertVerificationError):
        shake_hands("other.example")


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("agent.recordng=true", "recordng"),
        ("recorders[0].name=web", "agent.recording=true"),
        ("secrets.caCert=text", "together"),
        ("image.repository=", "Set image.repository"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(value, words):
    assert words in render_chart(f"--set={value}", check=False).stderr
