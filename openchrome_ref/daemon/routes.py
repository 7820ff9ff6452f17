"""The HTTP daemon's front door: who is let in, and the routes."""

import os
import socket
from collections.abc import Awaitable, Callable, Mapping

import trio

from .. import heads, http11, metrics
from ..dispatch import Dispatcher
from ..handler import Principal
from ..heads import HttpError
from ..http11 import JSON, Connection
from ..jsonrpc import dumps
from ..settings import LOOPBACK, Settings, UsageError
from ..streamable_http import Endpoint
from .auth import Authenticator

Route = Callable[[Connection, Principal], Awaitable[None]]

_CHALLENGE = heads.render({"WWW-Authenticate": 'Bearer realm="openchrome"'})
_CORS_EXPOSED = "Mcp-Session-Id, Retry-After, WWW-Authenticate"
_CORS_HEADERS = (
    "Authorization, Content-Type, Accept, Last-Event-ID, "
    "Mcp-Session-Id, MCP-Protocol-Version, Mcp-Method, Mcp-Name"
)


def _host_name(host: str) -> str:
    """The name in a `Host` header, without its port or brackets."""
    host = host.lower()
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]


def _bind(host: str, port: int) -> list[socket.socket]:
    try:
        return http11.listen(host, port)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise UsageError(f"cannot listen on {host} port {port}: {cause}") from None


class Daemon:
    def __init__(
        self, dispatcher: Dispatcher, settings: Settings, counters: metrics.Metrics
    ) -> None:
        self.http = http11.Server(self._respond)
        self._dispatcher, self._settings, self._metrics = dispatcher, settings, counters
        self._auth = Authenticator(settings)
        self._endpoint = endpoint = Endpoint(dispatcher, settings, counters)
        self._hosts = {*LOOPBACK, *map(_host_name, settings.allowed_hosts)}
        self._origins = set(settings.cors_origins)
        self.routes: dict[str, dict[str, Route]] = {
            "/mcp": {"POST": endpoint.post, "GET": endpoint.get, "DELETE": endpoint.delete},
            "/mcp/sse": {"GET": endpoint.get},
            "/metrics": {"GET": self._show_metrics},
        }
        counters.gauges["http_connections"] = lambda: len(self.http.connections)

    async def run(self, *, task_status: trio.TaskStatus[str]) -> None:
        """Serve. Its start gives the endpoint's URL."""
        settings = self._settings
        async with trio.open_nursery() as nursery:
            await nursery.start(self._auth.watch, self._expel)
            sockets = _bind(settings.host, settings.port)
            port = sockets[0].getsockname()[1]
            await nursery.start(self.http.run, sockets)
            if settings.health_port:
                probes = http11.Server(self._respond_to_probe)
                await nursery.start(probes.run, _bind(settings.host, settings.health_port))
            nursery.start_soon(self._endpoint.memory.expire)
            self._origins |= {
                f"http://{name}:{port}" for name in ("127.0.0.1", "localhost", "[::1]")
            }
            host = f"[{settings.host}]" if ":" in settings.host else settings.host
            task_status.started(f"http://{host}:{port}/mcp")

    def drain(self) -> None:
        self.http.drain()
        self._endpoint.drain()
        self._dispatcher.end_subscriptions("http")
        for session in self._dispatcher.sessions.table.values():
            session.stop_asking("the server is shutting down")  # An answer could not get in.

    def _expel(self, ids: set[str]) -> None:
        """End the streams, calls and sessions of keys that are revoked or expired."""
        for connection in self.http.connections:
            if connection.owner in ids and not connection.idle:
                connection.abort()
        for session in list(self._dispatcher.sessions.table.values()):
            if session.principal.id in ids:
                session.end()

    async def _respond(self, connection: Connection) -> None:
        head = connection.head
        fields = head.headers
        try:
            if self._auth.open or "origin" in fields:
                self._guard(connection, fields)
            if head.method == "OPTIONS":
                return self._preflight(connection, fields)
            routes = self.routes.get(head.path)
            # A 401 on /.well-known/ would send a host looking for an OAuth server.
            if not routes and head.path.startswith(("/health", "/.well-known")):
                return await self._respond_to_probe(connection)
            principal = self._auth.principal(fields.get("authorization", ""))
            if not principal:
                raise HttpError(401, "Unauthorized", None, _CHALLENGE)
            connection.owner = principal.id
            if not routes:
                raise HttpError(404, "Not found", "the MCP endpoint is /mcp")
            if not (route := routes.get(head.method)):
                allow = heads.render({"Allow": ", ".join([*routes, "OPTIONS"])})
                raise HttpError(405, "Method not allowed", None, allow)
            if not principal.scopes:
                raise HttpError(403, "Forbidden", "this key has no scope that grants anything")
            await route(connection, principal)
        except HttpError as error:
            self._metrics.http_refusals.add(str(error.status))
            raise

    def _guard(self, connection: Connection, fields: Mapping[str, str]) -> None:
        """Keep web pages out, unless the operator named their origin."""
        if self._auth.open and _host_name(fields.get("host", "localhost")) not in self._hosts:
            raise HttpError(403, "Forbidden", "add this Host to OPENCHROME_HTTP_ALLOWED_HOSTS")
        if (origin := fields.get("origin")) is not None:
            if origin.lower() not in self._origins:
                remedy = "add this Origin to OPENCHROME_HTTP_CORS_ORIGINS"
                raise HttpError(403, "CORS origin not allowed", remedy)
            connection.extra = heads.render(
                {
                    "Access-Control-Allow-Origin": origin,
                    "Access-Control-Expose-Headers": _CORS_EXPOSED,
                    "Vary": "Origin",
                }
            )
        if self._auth.open and connection.head.method == "POST":  # A form can send other types.
            kind = fields.get("content-type", "").partition(";")[0].strip().lower()
            if kind != "application/json":
                raise HttpError(
                    415, "Unsupported media type", "send Content-Type: application/json"
                )

    def _preflight(self, connection: Connection, fields: Mapping[str, str]) -> None:
        asked = fields.get("access-control-request-headers", "").replace(",", " ").split()
        allowed = {
            "Access-Control-Allow-Methods": "GET, POST, DELETE, OPTIONS",
            "Access-Control-Allow-Headers": ", ".join([_CORS_HEADERS, *filter(str.isascii, asked)]),
            "Access-Control-Max-Age": "600",
        }
        connection.reply(204, heads.render(allowed) if "origin" in fields else b"")

    async def _respond_to_probe(self, connection: Connection) -> None:
        if connection.head.path != "/health":
            raise HttpError(404, "Not found")
        health = {
            "status": "draining" if self._dispatcher.draining else "ok",
            "transport": "http",
            "activeSessions": len(self._dispatcher.sessions.table),
            "sseConnections": self._dispatcher.streams.total(),
            "uptime": self._metrics.gauges["uptime_seconds"](),
        }
        connection.reply(503 if self._dispatcher.draining else 200, JSON, dumps(health))

    async def _show_metrics(self, connection: Connection, principal: Principal) -> None:
        if not principal.may("admin"):
            raise HttpError(403, "Forbidden", "/metrics needs the scope 'admin'")
        kind = heads.render({"Content-Type": metrics.CONTENT_TYPE})
        connection.reply(200, kind, self._metrics.render())
