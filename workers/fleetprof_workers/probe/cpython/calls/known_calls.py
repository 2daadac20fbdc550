"""Where the functions of known libraries keep what they work on."""

from functools import lru_cache
from typing import NamedTuple

from fleetprof.common.source_paths import row_of


class KnownCall(NamedTuple):
    """Each text is a path from a local variable, such as `self.address.0`. Spaces separate alternatives."""

    # A descriptor, a socket or a transport. A thread's is in its system call, so only tasks need this.
    stream: str = ""
    host: str = ""
    port: str = ""
    statement: str = ""
    # The name that is being looked up.
    lookup: str = ""
    child: str = ""
    lock_file: str = ""
    connects: bool = False
    # It has sent a request, so it has waited for at least as long as its connection has been quiet.
    awaits_reply: bool = False


_HOST_AND_PORT = KnownCall(host="self.host", port="self.port", awaits_reply=True)
# urllib3's subclass keeps the name elsewhere.
_HTTP = _HOST_AND_PORT._replace(host="self.host self._dns_host")
_ORIGIN = KnownCall(host="self._origin.host", port="self._origin.port", awaits_reply=True)
_TRANSPORT = KnownCall(stream="self._transport")
_PSYCOPG_CURSOR = {"execute executemany stream": KnownCall(statement="query self._query.query")}
_PSYCOPG_CONNECTION = {"wait": KnownCall(awaits_reply=True)}
_REDIS = {"read_response": _HOST_AND_PORT._replace(host="self.host self.path", awaits_reply=False)}
_FILELOCK = {"acquire": KnownCall(lock_file="canonical_path lock_filename")}

# By module, and then by the names of functions without their classes.
_TABLE: dict[str, dict[str, KnownCall]] = {
    "aiohappyeyeballs.impl": {"_connect_sock": KnownCall(stream="sock", connects=True)},
    "aiohttp.client_reqrep": {
        "start": KnownCall("protocol.transport", "connection._key.0", "connection._key.1", awaits_reply=True),
        "read": KnownCall(host="self._connection._key.0", port="self._connection._key.1"),
    },
    "aiohttp.connector": {"_resolve_host": KnownCall(lookup="host")},
    "aiohttp.streams": {"_wait read": KnownCall(stream="self._protocol.transport")},
    "aiomysql.cursors": {"execute": KnownCall(statement="query")},
    "aiosqlite.core": {"execute executemany": KnownCall(statement="sql")},
    "aiosqlite.cursor": {"execute executemany": KnownCall(statement="sql")},
    "anyio._backends._asyncio": {"receive send": _TRANSPORT},
    "anyio._core._sockets": {
        "getaddrinfo": KnownCall(lookup="host"),
        "try_connect": KnownCall(host="remote_host", port="remote_port", connects=True),
    },
    "asyncio.base_events": {"getaddrinfo": KnownCall(lookup="host")},
    "asyncio.selector_events": {
        "sock_connect": KnownCall(stream="sock", connects=True),
        "sock_recv sock_recv_into sock_sendall": KnownCall(stream="sock"),
    },
    "asyncio.streams": {
        "_wait_for_data drain": _TRANSPORT,
        "open_connection": KnownCall(host="host", port="port", connects=True),
    },
    "asyncio.subprocess": {"wait communicate": KnownCall(child="self.pid")},
    "asyncpg.connection": {
        "execute _execute _executemany _prepare": KnownCall(
            "self._transport", "self._addr.0 self._addr", "self._addr.1", "query"
        )
    },
    "asyncpg.prepared_stmt": {
        "__do_execute": KnownCall(
            "self._connection._transport",
            "self._connection._addr.0",
            "self._connection._addr.1",
            "self._query",
        )
    },
    "django.db.backends.utils": {"_execute _executemany": KnownCall(statement="sql")},
    "django.db.models.sql.compiler": {"execute_sql": KnownCall(statement="sql")},
    "filelock._api": _FILELOCK,
    "filelock._core._lock": _FILELOCK,
    "gevent._socketcommon": {
        "recv recv_into recvfrom send": KnownCall(stream="self._sock"),
        "_internal_connect": KnownCall(stream="self._sock", connects=True),
        "getaddrinfo": KnownCall(lookup="host"),
    },
    "gevent.ssl": {
        "read write send do_handshake": KnownCall(stream="self._sock", host="self.server_hostname")
    },
    "gevent.subprocess": {"wait communicate": KnownCall(child="self.pid")},
    "http.client": {"getresponse": _HTTP, "send": _HTTP._replace(awaits_reply=False)},
    "httpcore._async.http11": {"handle_async_request": _ORIGIN},
    "httpcore._sync.http11": {"handle_request": _ORIGIN},
    "psycopg.connection": _PSYCOPG_CONNECTION,
    "psycopg.connection_async": _PSYCOPG_CONNECTION,
    "psycopg.cursor": _PSYCOPG_CURSOR,
    "psycopg.cursor_async": _PSYCOPG_CURSOR,
    "psycopg.waiting": {"wait_async wait_conn_async wait_select wait_poll": KnownCall(stream="fileno")},
    "pymysql.connections": {"_read_packet": _HOST_AND_PORT._replace(host="self.unix_socket self.host")},
    "pymysql.cursors": {"execute executemany": KnownCall(statement="query")},
    "redis.asyncio.connection": _REDIS,
    "redis.connection": _REDIS,
    "socket": {
        "getaddrinfo": KnownCall(lookup="host"),
        "create_connection": KnownCall(host="host", port="port", connects=True),
    },
    "sqlalchemy.engine.default": {
        "do_execute do_executemany do_execute_no_params": KnownCall(statement="statement")
    },
    "ssl": {"read send do_handshake": KnownCall(host="self.server_hostname")},
    "subprocess": {"wait communicate": KnownCall(child="self.pid")},
    "urllib3.util.connection": {"create_connection": KnownCall(host="host", port="port", connects=True)},
}
# These drivers are compiled, and leave no frame. By the module of a type: its methods that take a statement.
COMPILED_DRIVERS = {
    "sqlite3": ("execute", "executemany", "executescript"),
    "psycopg2": ("execute", "executemany"),
    "_mysql": ("query",),
}


@lru_cache(maxsize=65536)
def known_call(function: str, file: str) -> KnownCall | None:
    return row_of(_TABLE, function, file)
