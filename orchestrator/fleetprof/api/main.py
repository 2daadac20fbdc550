"""`fleetprof-api`."""

import asyncio
import logging
import os
import signal
import socket
import time
from contextlib import suppress

import uvicorn

from fleetprof.api.http.app import create_app
from fleetprof.api.http.dead_clients import ImpatientProtocol, drop_unresponsive_peers
from fleetprof.api.services import Services
from fleetprof.api.settings import ApiSettings
from fleetprof.common.errors import FleetprofError
from fleetprof.common.network import join_address
from fleetprof.common.open_files import raise_open_file_limit
from fleetprof.model.codes import ErrorCode
from fleetprof.runtime.certificates import keep_renewed
from fleetprof.runtime.settings import exit_with, load_settings
from fleetprof.runtime.sockets import listen

log = logging.getLogger(__name__)

PROGRAM = "fleetprof-api"


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, services: Services) -> None:
        super().__init__(config)
        self._services = services

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await _check_store(self._services)
        settings = self._services.settings
        if self.config.ssl and settings.tls_cert and settings.tls_key:
            keep_renewed(self.config.ssl, settings.tls_cert, settings.tls_key)
        await super().startup(sockets)

    async def on_tick(self, counter: int) -> bool:
        # uvicorn ticks ten times a second.
        if counter % 20 == 0:
            now = time.monotonic()
            for connection in list(self.server_state.connections):
                if isinstance(connection, ImpatientProtocol):
                    connection.close_if_overdue(now)
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._services.long_polls.close()
        await super().shutdown(sockets)


def main() -> None:
    settings = load_settings(ApiSettings, PROGRAM)
    raise_open_file_limit()
    if os.getpid() == 1:
        # After its shutdown, uvicorn ends the process by raising SIGTERM again. Pid 1 ignores that, and would
        # go on to close the event loop, which waits for any name lookup that hangs.
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    services = Services(settings)
    config = uvicorn.Config(
        create_app(services),
        http=ImpatientProtocol,
        ws="none",
        log_config=None,
        access_log=False,
        server_header=False,
        # Longer than clients keep an idle connection, so that they don't reuse one as it closes.
        timeout_keep_alive=75,
        timeout_graceful_shutdown=5,
        backlog=4096,
        ssl_certfile=settings.tls_cert,
        ssl_keyfile=settings.tls_key,
    )
    try:
        inherited = settings.listen_fd
        listener = (
            listen(settings.host, settings.port) if inherited is None else socket.socket(fileno=inherited)
        )
        drop_unresponsive_peers(listener)
        scheme = "https" if settings.tls_cert else "http"
        log.info("listening on %s://%s", scheme, join_address(*listener.getsockname()[:2]))
        with suppress(KeyboardInterrupt):
            _Server(config, services).run([listener])
    except FleetprofError as error:
        exit_with(PROGRAM, str(error), 2)


async def _check_store(services: Services) -> None:
    """Refuses to start if the API could never work. If Redis is not up yet, the API starts anyway."""
    try:
        async with asyncio.timeout(3):
            await services.database.check()
            stored = await services.tokens.all()
    except (TimeoutError, FleetprofError) as error:
        if isinstance(error, FleetprofError) and error.code == ErrorCode.UNSUPPORTED_DATA:
            raise
        return
    if not (services.settings.admin_token or stored):
        raise FleetprofError(
            ErrorCode.NO_TOKEN,
            "There is no token yet, so nobody could use this API.",
            "Set FLEETPROF_ADMIN_TOKEN and FLEETPROF_AGENT_TOKEN to two long random words.",
        )
