"""TLS on every hop, with real certificates."""

import json
import socket
import ssl
import subprocess
from types import SimpleNamespace

import httpx
import pytest
import trustme
from cryptography.hazmat.primitives import serialization

from fleetprof import Client, FleetprofError
from fleetprof.api.settings import ApiSettings
from fleetprof.runtime.settings import load_settings
from fleetprof.store.connection import connect
from fleetprof.store.scripts import translated_errors
from fleetprof_workers.agent.settings import AgentSettings
from fleetprof_workers.dispatcher.settings import WorkerSettings
from support.cli import call_cli
from support.processes import clean_environment, require, script
from support.redis_servers import free_port, redis_program
from support.service import ADMIN_TOKEN, AGENT_TOKEN, Service, run_cli
from support.waiting import wait_for

SHARED_NAME = "fleetprof-agent"
with_no_ca_or_a_wrong_one = pytest.mark.parametrize(
    "has_ca", [pytest.param(False, marks=pytest.mark.long), True]
)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    authority = trustme.CA()
    made = SimpleNamespace(ca=folder / "ca.pem", wrong_ca=folder / "wrong.pem", junk=folder / "junk.pem")
    authority.cert_pem.write_to_path(made.ca)
    trustme.CA().cert_pem.write_to_path(made.wrong_ca)
    made.junk.write_text("not a certificate\n")
    for name, holds in (("local", "127.0.0.1"), ("shared", SHARED_NAME)):
        issued, cert, key = authority.issue_cert(holds), folder / f"{name}.crt", folder / f"{name}.key"
        issued.cert_chain_pems[0].write_to_path(cert)
        issued.private_key_pem.write_to_path(key)
        setattr(made, name, SimpleNamespace(cert=cert, key=key, flags=("--tls-cert", cert, "--tls-key", key)))
    made.encrypted_key = folder / "encrypted.key"
    made.encrypted_key.write_bytes(
        serialization.load_pem_private_key(made.local.key.read_bytes(), None).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.BestAvailableEncryption(b"passphrase"),
        )
    )
    return made


@pytest.fixture(scope="module")
def _secured(files):
    with Service() as service:
        port, local = free_port(), files.local
        program = redis_program()
        banner = subprocess.run([program, "--tls-port", "x"], capture_output=True, text=True).stderr
        require("Bad directive" not in banner, "a Redis built with TLS")
        service.start_redis(
            *("--bind", "127.0.0.1", "--tls-port", port, "--tls-auth-clients", "no"),
            *("--tls-cert-file", local.cert, "--tls-key-file", local.key),
        )
        # The minimum rights that the docs list.
        rights = "on >a-password +@all -@admin ~fleetprof:* ~rq:* &fleetprof:*"
        service.redis.execute_command("ACL", "SETUSER", "fleetprof", *rights.split())
        service.bare_redis_url = f"rediss://fleetprof:a-password@127.0.0.1:{port}"
        service.redis_url = f"{service.bare_redis_url}?ssl_ca_certs={files.ca}"
        service.url = service.url.replace("http:", "https:")
        service.http.close()
        service.http = service.http_as(ADMIN_TOKEN)
        service.start_api(*local.flags, "--agent-ca-file", files.ca, wait=False)
        service.start_agent("alpha", *local.flags, "--ca-file", files.ca, wait=False)
        service.start_agent("shared", *files.shared.flags, "--ca-file", files.ca, wait=False)
        wait_for(lambda: service.is_ready() and service.node("alpha") and service.node("shared"), "all", 90)
        yield service


@pytest.fixture
def secured(_secured):
    """With no worker. The certificate of node `alpha` holds its address, and that of `shared` a name."""
    _secured.worker = None
    yield _secured
    if _secured.worker:
        _secured.worker.terminate()
        _secured.worker.wait()


def run(program, *arguments):
    argv = [script(program), *map(str, arguments)]
    done = subprocess.run(argv, env=clean_environment(), capture_output=True, text=True, timeout=90)
    assert "Traceback" not in done.stderr
    return done


def test_a_capture_crosses_all_three_hops(secured, files, processes):
    secured.start_worker("--agent-ca-file", files.ca)
    pid = processes.target("sleeper").pid
    with secured.client(ca_file=files.ca) as client:
        job = client.submit("stacks", node_id="alpha", pid=pid)
        job.wait(timeout=60)
        assert job.summary().threads[0].frames[0].function == "nap"
        assert client.doctor(node_id="alpha").checks[0].status == "ok"
    shown = call_cli(secured, "show", job.profiling_id, env={"FLEETPROF_CA_FILE": files.ca})
    assert "nap" in shown.stdout

    trusting = ssl.create_default_context(cafile=files.ca)
    trusting.set_alpn_protocols(["h2"])
    with (
        socket.create_connection(("127.0.0.1", secured.node("alpha")["port"])) as plain,
        trusting.wrap_socket(plain, server_hostname="127.0.0.1") as agent,
    ):
        assert agent.version() in ("TLSv1.2", "TLSv1.3")
    assert "ACL" not in secured.log("api") + secured.log("worker")


def test_a_client_says_what_is_wrong_with_the_apis_certificate(secured, files, service):
    by_name = secured.url.replace("127.0.0.1", "localhost")
    for url, ca_file, words in (
        (secured.url, None, "Set FLEETPROF_CA_FILE"),
        (secured.url, files.wrong_ca, "can't be trusted"),
        (secured.url, files.junk, "can't be read as PEM"),
        (secured.url, files.ca.with_name("absent.pem"), "No such file"),
        (by_name, files.ca, "Use a name that the certificate holds"),
        (secured.url.replace("https:", "http:"), None, "use https://"),
        (service.url.replace("http:", "https:"), files.ca, "doesn't speak TLS"),
    ):
        with (
            pytest.raises(FleetprofError) as raised,
            Client(url, ADMIN_TOKEN, ca_file=ca_file, retry_for=0) as client,
        ):
            client.nodes()
        assert words in f"{raised.value.detail} {raised.value.remedy}"
    done = call_cli(secured, "nodes")
    assert (done.returncode, "FLEETPROF_CA_FILE" in done.stderr) == (3, True)


@with_no_ca_or_a_wrong_one
def test_an_agent_that_cannot_trust_the_api_says_so_and_exits(secured, files, has_ca):
    flags = ("--ca-file", files.wrong_ca) if has_ca else ()
    done = run("fleetprof-agent", "--url", secured.url, "--token", AGENT_TOKEN, "--node-id", "x", *flags)
    assert (done.returncode, "Set --ca-file" in done.stderr) == (2, True)
    assert not secured.node("x")


@with_no_ca_or_a_wrong_one
@pytest.mark.long
def test_a_worker_that_cannot_trust_an_agent_fails_the_capture(secured, files, processes, has_ca):
    secured.start_worker("--unreachable-after", 2, *(("--agent-ca-file", files.wrong_ca) if has_ca else ()))
    error = secured.capture(kind="stacks", node_id="alpha", pid=processes.target("sleeper").pid)["error"]
    assert error["code"] == "agent_unreachable"
    assert "its certificate can't be trusted" in error["detail"]
    assert "--agent-ca-file" in error["remedy"]


@pytest.mark.long
def test_agents_can_share_a_certificate_that_holds_a_name(secured, files, processes):
    (check,) = secured.http.get("/doctor", params={"node_id": "shared"}).json()["checks"]
    assert "is for another name" in check["detail"]
    assert "--agent-tls-name" in check["remedy"]

    secured.start_worker("--agent-ca-file", files.ca, "--agent-tls-name", SHARED_NAME)
    assert secured.capture(kind="stacks", node_id="shared", pid=processes.target("sleeper").pid)["has_result"]


@with_no_ca_or_a_wrong_one
@pytest.mark.long
def test_parts_that_cannot_trust_redis_say_so(secured, files, own_service, has_ca):
    own_service.redis_url = secured.bare_redis_url + (f"?ssl_ca_certs={files.wrong_ca}" if has_ca else "")
    own_service.start_worker()
    own_service.start_api(wait=False)
    wait_for(lambda: all("ssl_ca_certs" in own_service.log(part) for part in ("worker", "api")), "logs", 90)
    reply = httpx.get(f"{own_service.url}/readyz", trust_env=False)
    assert (reply.status_code, "certificate of Redis can't be trusted" in reply.text) == (503, True)
    assert "a-password" not in reply.text + own_service.log("worker") + own_service.log("api")


def test_redis_can_ask_for_a_client_certificate(secured, files):
    def ping(url):
        with translated_errors(), connect(url) as connection:
            return connection.ping()

    secured.redis.config_set("tls-ca-cert-file", str(files.ca))
    secured.redis.config_set("tls-auth-clients", "yes")
    try:
        with pytest.raises(FleetprofError, match=r"client certificate|can't be reached"):
            # The message depends on whether Redis's TLS alert or its TCP reset arrives first.
            ping(secured.redis_url)
        assert ping(f"{secured.redis_url}&ssl_certfile={files.local.cert}&ssl_keyfile={files.local.key}")
    finally:
        secured.redis.config_set("tls-auth-clients", "no")


def test_wrong_files_are_refused_at_the_start(files, capsys):
    redis, api = ("--redis-url", "redis://127.0.0.1"), ("--url", "https://127.0.0.1", "--token", "t")
    cert = ("--tls-cert", files.local.cert)
    for settings, flags, words in (
        (ApiSettings, (*redis, *cert), "go together"),
        (ApiSettings, (*redis, *cert, "--tls-key", files.shared.key), "not a PEM certificate and its key"),
        (ApiSettings, (*redis, *cert, "--tls-key", files.encrypted_key), "is encrypted"),
        (ApiSettings, (*redis, "--agent-ca-file", files.junk), "--agent-ca-file: "),
        (AgentSettings, (*api, *cert, "--tls-key", files.junk), "not a PEM certificate and its key"),
        (AgentSettings, (*api, "--ca-file", files.junk), "can't be read as PEM"),
        (WorkerSettings, (*redis, "--agent-ca-file", files.ca.with_name("absent")), "--agent-ca-file: "),
        (WorkerSettings, ("--redis-url", f"rediss://127.0.0.1?ssl_ca_certs={files.junk}"), "read as PEM"),
        (WorkerSettings, ("--redis-url", f"redis://127.0.0.1?ssl_ca_certs={files.ca}"), "its scheme"),
    ):
        with pytest.raises(SystemExit, match="2"):
            load_settings(settings, "program", list(map(str, flags)))
        assert words in capsys.readouterr().err


@pytest.mark.long
def test_up_fails_if_it_cannot_trust_its_own_certificate(files, tmp_path):
    done = run_cli("up", "--data-dir", tmp_path, "--port", 0, *files.local.flags, env={})
    assert (done.returncode in (2, 3), "can't be trusted" in done.stderr) == (True, True)


@pytest.mark.long
def test_up_serves_tls_and_its_own_agent_trusts_it(files, processes, tmp_path):
    up = ["up", "--data-dir", tmp_path, "--port", 0, *files.local.flags]
    env = {"FLEETPROF_CA_FILE": files.ca, "FLEETPROF_DATA_DIR": tmp_path}
    running = processes.start([script("fleetprof"), *up], env=env)
    wait_for((tmp_path / "client.json").exists, "up to be ready", 90)
    assert json.loads((tmp_path / "client.json").read_text())["url"].startswith("https://127.0.0.1:")
    assert "nap" in run_cli("stacks", "--pid", processes.target("sleeper").pid, env=env).stdout
    running.terminate()
    assert running.wait(60) == 0


@pytest.mark.ci
def test_a_new_authority_and_its_certificates_need_no_restart(tmp_path, processes):
    ca, cert, key = (tmp_path / name for name in ("ca.pem", "tls.crt", "tls.key"))
    pair = ("--tls-cert", cert, "--tls-key", key)

    def renew(key_type):
        authority = trustme.CA()
        issued = authority.issue_cert("127.0.0.1", key_type=key_type)
        issued.cert_chain_pems[0].write_to_path(cert)
        yield
        issued.private_key_pem.write_to_path(key)
        authority.cert_pem.write_to_path(ca)

    def check():
        with service.client(ca_file=ca) as client:
            assert client.submit("stacks", pid=pid).summary().threads
            return client.nodes()[0].last_seen_at

    list(renew(trustme.KeyType.RSA))
    pid = processes.target("sleeper").pid
    with Service() as service:
        service.start_redis()
        service.url = service.url.replace("http:", "https:")
        service.http.close()
        service.http = service.http_as(ADMIN_TOKEN)
        service.start_api(*pair, "--agent-ca-file", ca, wait=False)
        service.start_agent("alpha", *pair, "--ca-file", ca, wait=False)
        service.start_worker("--agent-ca-file", ca)
        wait_for(lambda: service.is_ready() and service.node("alpha"), "all", 90)

        # First the certificate doesn't fit its key.
        for _ in renew(trustme.KeyType.ECDSA):
            check()
        renewed_at = check()
        wait_for(lambda: check() > renewed_at, "a heartbeat", pause=0.5)
        assert "keeping the earlier" in service.log("api") and "loaded the new" in service.log("alpha")
