"""`fleetprof-agent`."""

import asyncio
import logging
import os
import platform
import secrets
import signal
import tempfile
import time
import uuid
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import grpc

from fleetprof._version import __version__
from fleetprof.agent_client import SERVER_OPTIONS
from fleetprof.common.errors import FleetprofError
from fleetprof.common.network import join_address
from fleetprof.common.open_files import raise_open_file_limit
from fleetprof.common.process_key import boot_id, namespace_id
from fleetprof.common.tls import server_context
from fleetprof.model.codes import ErrorCode
from fleetprof.model.nodes import Registration
from fleetprof.model.options import OPTIONS
from fleetprof.model.protocol import PROTOCOL
from fleetprof.runtime.certificates import Reloaded
from fleetprof.runtime.settings import exit_with, load_settings
from fleetprof_protos.v1.reporter_pb2_grpc import add_ReporterServiceServicer_to_server
from fleetprof_workers.agent.kubernetes import watch_pods
from fleetprof_workers.agent.rpc.heartbeat import Heartbeat
from fleetprof_workers.agent.rpc.masking import MaskReplies
from fleetprof_workers.agent.rpc.service import Reporter, RequireSecret
from fleetprof_workers.agent.settings import AgentSettings
from fleetprof_workers.probe.capture.context import NodeResources

log = logging.getLogger(__name__)

PROGRAM = "fleetprof-agent"
# How long workers get to collect the last results.
_HAND_OVER_SECONDS = 3.0


def main() -> None:
    settings = load_settings(AgentSettings, PROGRAM)
    raise_open_file_limit()
    # If TMPDIR were full at its first use, Python would switch to another folder for good, and not say so.
    if os.path.isdir(folder := os.environ.get("TMPDIR", "")):
        tempfile.tempdir = os.path.abspath(folder)
    try:
        asyncio.run(_serve(settings))
    except FleetprofError as error:
        exit_with(
            PROGRAM, str(error), 3 if error.code in (ErrorCode.UNAUTHORIZED, ErrorCode.FORBIDDEN) else 2
        )


async def _serve(settings: AgentSettings) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)

    instance = uuid.uuid4().hex
    secret = settings.fixed_secret() or secrets.token_urlsafe(32)
    node = NodeResources(settings.probe)
    reporter = Reporter(settings, node, instance)
    interceptors = [RequireSecret(secret), MaskReplies(settings.labels)]
    server = grpc.aio.server(interceptors=interceptors, options=SERVER_OPTIONS)
    add_ReporterServiceServicer_to_server(reporter, server)
    port = _listen(server, settings)
    node.runner.start()
    watching = await watch_pods(settings.node_id) if settings.kubernetes else None
    reporter.flight.restore()
    await server.start()
    log.info("listening on %s", join_address(settings.host, port))

    heartbeat = Heartbeat(settings, _registration(settings, instance, secret, port), reporter)
    probing = asyncio.create_task(reporter.readings.probe_event_loop())
    recording = asyncio.create_task(reporter.flight.run())
    beating = asyncio.create_task(heartbeat.run())
    beating.add_done_callback(lambda _: stop.set())
    try:
        await stop.wait()
        probing.cancel()
        beating.cancel()
        with suppress(asyncio.CancelledError):
            await beating
    finally:
        if watching:
            watching.cancel()
        reporter.flight.stop()
        await asyncio.gather(heartbeat.sign_off(), reporter.shut_down(), recording)
        deadline = time.monotonic() + _HAND_OVER_SECONDS
        while reporter.ledger.unclaimed() and time.monotonic() < deadline:
            await asyncio.sleep(0.02)
        await server.stop(1)
        node.runner.close()


def _certificate(cert: Path, key: Path) -> grpc.ServerCertificateConfiguration:
    server_context(cert, key)
    return grpc.ssl_server_certificate_configuration([(key.read_bytes(), cert.read_bytes())])


def _listen(server: grpc.aio.Server, settings: AgentSettings) -> int:
    address = join_address(settings.host, settings.port)
    try:
        if settings.tls_cert and settings.tls_key:
            pair = Reloaded(_certificate, settings.tls_cert, settings.tls_key)
            credentials = grpc.dynamic_ssl_server_credentials(pair.current(), pair.current)
            return server.add_secure_port(address, credentials)
        return server.add_insecure_port(address)
    except (RuntimeError, OSError) as error:
        raise FleetprofError(
            ErrorCode.CANNOT_LISTEN,
            f"Can't listen on {address}: the port is taken, the address is not this host's, "
            "or the TLS files are wrong.",
        ) from error


def _registration(settings: AgentSettings, instance: str, secret: str, port: int) -> Registration:
    versions = {"fleetprof": __version__, "python": platform.python_version()}
    for tool in ("py-spy", "memray"):
        with suppress(metadata.PackageNotFoundError):
            versions[tool] = metadata.version(tool)
    return Registration(
        protocol=PROTOCOL,
        instance=instance,
        secret=secret,
        host=settings.advertise or (None if settings.host in ("0.0.0.0", "::") else settings.host),
        host_address=settings.host_address,
        port=port,
        tls=settings.tls_cert is not None,
        labels=settings.labels,
        versions=versions,
        kinds=settings.kinds,
        options=[name for name, option in OPTIONS.items() if settings.grants(option.permission)],
        boot_id=boot_id(),
        pid_namespace=namespace_id("self"),
    )
