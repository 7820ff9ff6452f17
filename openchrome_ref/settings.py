"""Flags and environment to one frozen `Settings`. Each setting is declared once, here."""

import os
import re
from collections.abc import Callable
from typing import Any

import attrs

from .lifecycle import TRANSPORTS
from .revisions import NAMES

LOOPBACK = ("127.0.0.1", "localhost", "::1")
SECRET_VARIABLES = ("OPENCHROME_AUTH_TOKEN", "OPENCHROME_STATE_SECRET", "OPENCHROME_ADMIN_TOKEN")
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


class UsageError(Exception):
    """What stops a start. Its text is one line that names the cause."""


def child_environment() -> dict[str, str]:
    """This process's environment without our variables, some of which are secrets."""
    return {k: v for k, v in os.environ.items() if not k.startswith("OPENCHROME_")}


def choice(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if (text := text.strip().lower()) not in choices:
            raise ValueError(f"unknown value {text!r}; use {', '.join(choices)}")
        return text

    return parse


def switch(text: str) -> bool:
    on, off = ("1", "true", "yes", "on"), ("0", "false", "no", "off")
    return choice(*on, *off)(text) in on


def whole(least: int, most: int = 10**12) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.strip().isdecimal() or not least <= int(text) <= most:
            raise ValueError(f"{text!r} is not a whole number from {least} to {most}")
        return int(text)

    return parse


def duration(text: str) -> float:
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) *(ms|s|m|h)", text.strip().lower())):
        raise ValueError(f"{text!r} needs a number and a unit (ms, s, m or h), as in 30m")
    return float(match[1]) * _UNITS[match[2]]


def _names(text: str) -> tuple[str, ...]:
    return tuple(filter(None, map(str.strip, text.split(","))))


def _revisions(text: str) -> tuple[str, ...]:
    return tuple(map(choice(*NAMES), _names(text)))


def _origins(text: str) -> tuple[str, ...]:
    origins = tuple(origin.lower().rstrip("/") for origin in _names(text))
    for origin in origins:
        if not re.fullmatch(r"[a-z][-+.a-z0-9]*://[^/\s*]+", origin):
            raise ValueError(f"{origin!r} is not an origin such as https://example.com")
    return origins


def _replica(text: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,32}", text):
        raise ValueError("use up to 32 letters, digits, - and _")
    return text


def setting(default: Any, parse: Callable[[str], Any], names: str, help: str, **field: Any) -> Any:
    """`names` has its flags and variables, `~` for `OPENCHROME_`. A `_MS` one is milliseconds."""
    words = names.replace("~", "OPENCHROME_").split()
    flags = [word for word in words if word.startswith("-")]
    variables = [word for word in words if word not in flags]
    metadata = {"parse": parse, "flags": flags, "variables": variables, "help": help}
    return attrs.field(default=default, metadata=metadata, **field)


@attrs.frozen(kw_only=True)
class Settings:
    """How to serve. Times are in seconds."""

    # fmt: off
    transport: str = setting("stdio", choice(*TRANSPORTS), "--transport ~TRANSPORT",
        "stdio, http or both")
    port: int = setting(3100, whole(0, 65535), "--http ~HTTP_PORT",
        "The daemon's port; 0 picks a free one. The flag alone also selects http")
    host: str = setting("127.0.0.1", str.lower, "--http-host ~HTTP_HOST",
        "The address to bind; the default binds ::1 too")
    auth_token: str | None = setting(None, str, "--auth-token ~AUTH_TOKEN",
        "The shared bearer token", repr=False)
    api_keys_path: str | None = setting(None, str, "--api-keys-path ~API_KEYS_PATH",
        "The store of per-tenant API keys")
    allow_unauthenticated: bool = setting(False, switch,
        "--allow-unauthenticated-http ~ALLOW_UNAUTHENTICATED_HTTP",
        "Serve HTTP with no credential, on loopback only")
    cors_origins: tuple[str, ...] = setting((), _origins, "--cors-origin ~HTTP_CORS_ORIGINS",
        "Origins whose pages may call the daemon")
    allowed_hosts: tuple[str, ...] = setting((), _names, "--allowed-host ~HTTP_ALLOWED_HOSTS",
        "Host names, beside loopback's, that an unauthenticated daemon answers to")
    health_port: int | None = setting(None, whole(1, 65535), "--health-port ~HEALTH_PORT",
        "A second port of the daemon, with /health alone")
    replica: str = setting("oc", _replica, "--replica ~REPLICA",
        "The name that session and task ids begin with")
    state_secret: str | None = setting(None, str, "~STATE_SECRET",
        "What seals requestState; replicas share it. Random if unset", repr=False)

    toolsets: tuple[str, ...] = setting((), _names, "--toolset ~TOOLSETS",
        "browser (the default), fixtures, or package.module:name")
    protocols: tuple[str, ...] = setting(NAMES, _revisions, "--protocol ~PROTOCOLS",
        "Serve only these revisions")
    tool_tier: int = setting(3, whole(1, 3), "~TOOL_TIER",
        "The tier that a legacy session starts at; --minimal is 1 and --all-tools 3")
    name: str = setting("openchrome", str, "--name", "The server's name, as clients see it")
    strict: bool = setting(False, switch, "--strict ~STRICT",
        "Refuse the client mistakes that are otherwise forgiven")
    trace: str | None = setting(None, str, "--trace ~TRACE",
        "Append every message to this file, as JSON Lines")

    idle_timeout: float = setting(0, duration, "--idle-timeout ~IDLE_TIMEOUT_MS",
        "Exit after this long with no request and no open workspace; 0 is never")
    drain_timeout: float = setting(10, duration, "--drain-timeout ~DRAIN_TIMEOUT_MS",
        "How long calls get to finish at shutdown")
    parent_watch: bool = setting(True, switch, "~PPID_WATCH",
        "With stdio, exit when the parent process is gone")
    parent_interval: float = setting(2, duration, "~PPID_WATCH_INTERVAL_MS",
        "How often to look for the parent, clamped to 0.5 to 60 s")
    session_idle: float = setting(1800, duration, "--session-idle ~SESSION_IDLE_MS",
        "End a legacy session after this long with no call and no stream; 0 is never")
    sse_keepalive: float = setting(30, duration, "--sse-keepalive ~SSE_KEEPALIVE_MS",
        "The time between comments on a stream")
    task_ttl: float = setting(3600, duration, "--task-ttl ~TASK_TTL_MS", "How long a task is kept")
    page_size: int = setting(1000, whole(1), "--page-size ~PAGE_SIZE", "Items in a page of a list")
    rate_limit: int = setting(0, whole(0), "--rate-limit-rpm ~RATE_LIMIT_RPM",
        "Tool calls a minute for each tenant; 0 is no limit")
    max_calls: int = setting(1024, whole(1), "--max-calls ~MAX_CALLS",
        "Calls in flight for each tenant")
    max_sessions: int = setting(20000, whole(1), "--max-sessions ~MAX_SESSIONS",
        "Legacy sessions for each tenant")
    max_streams: int = setting(12000, whole(1), "--max-streams ~MAX_STREAMS",
        "Notification streams for each tenant")
    max_tasks: int = setting(1000, whole(1), "--max-tasks ~MAX_TASKS", "Tasks for each tenant")

    chrome_binary: str | None = setting(None, str, "--chrome-binary CHROME_BINARY CHROME_PATH",
        "The Chrome to launch; found on the machine if unset")
    chrome_args: tuple[str, ...] = setting((), lambda text: (text,), "--chrome-arg",
        "A flag for the Chrome that we launch")
    chrome_port: int | None = setting(None, whole(1, 65535), "-p --port CHROME_PORT",
        "Attach to the Chrome with this debugging port")
    auto_launch: bool = setting(False, switch, "--auto-launch",
        "With --port, launch a Chrome if none answers there")
    headless: bool = setting(False, switch, "--headless ~HEADLESS",
        "No window, even if there is a display")
    user_data_dir: str | None = setting(None, str, "--user-data-dir CHROME_USER_DATA_DIR",
        "Chrome's profile; temporary if unset")
    output_dir: str = setting("openchrome-output", str, "--output-dir ~OUTPUT_DIR",
        "Where tools called over HTTP write files, in a folder per tenant")
    workspace_idle: float = setting(1800, duration, "--workspace-idle ~WORKSPACE_IDLE_MS",
        "Close a workspace that was not used for this long")
    max_tabs: int = setting(50, whole(1), "--max-tabs ~MAX_TABS", "Tabs for each tenant")
    max_chromes: int = setting(16, whole(1), "--max-chromes ~MAX_CHROMES",
        "Chrome processes for all API-key tenants together")
    chrome_idle: float = setting(60, duration, "--chrome-idle ~CHROME_IDLE_MS",
        "Stop a tenant's Chrome once it has had no workspace for this long")
    chrome_user: str = setting("nobody", str, "--chrome-user ~CHROME_USER",
        "Under root, the user that a tenant's Chrome runs as")
    allow_hosts: tuple[str, ...] = setting((), _names, "--allow-host ~ALLOW_HOSTS",
        "The only hosts that pages may reach: exact names, addresses or *.example.com")
    allow_networks: tuple[str, ...] = setting((), _names, "--allow-network ~ALLOW_NETWORKS",
        "Private ranges, such as 10.1.0.0/16, that tenants' pages may reach")
    blocked_domains: tuple[str, ...] = setting((), _names, "--blocked-domains ~BLOCKED_DOMAINS",
        "Hosts that pages may not reach; * stays within one label")
    # fmt: on

    def __attrs_post_init__(self) -> None:
        if self.transport not in TRANSPORTS:
            raise UsageError(f"unknown transport {self.transport!r}; use {', '.join(TRANSPORTS)}")
        if not self.protocols or not set(self.protocols) <= set(NAMES):
            raise UsageError(f"the revisions to serve must be among {', '.join(NAMES)}")
        if not self.uses("http"):
            return
        if self.allow_unauthenticated and self.host not in LOOPBACK:
            raise UsageError(
                f"unauthenticated HTTP is for loopback only, not {self.host}: unset "
                "OPENCHROME_ALLOW_UNAUTHENTICATED_HTTP and set OPENCHROME_AUTH_TOKEN"
            )
        if not (self.auth_token or self.api_keys_path or self.allow_unauthenticated):
            raise UsageError(
                'HTTP needs a credential: set OPENCHROME_AUTH_TOKEN="$(openssl rand -hex 32)", '
                "or OPENCHROME_API_KEYS_PATH for keys from `openchrome admin keys create`, or "
                "for loopback only OPENCHROME_ALLOW_UNAUTHENTICATED_HTTP=1"
            )

    def uses(self, part: str) -> bool:
        return part in TRANSPORTS[self.transport].parts
