"""What all the tools share: their state, their common arguments, and the form of their results."""

import json
from typing import ClassVar, TypeVar

import attrs

from ...declarations.schema import param
from ...handler import Call, ToolError
from ...jsonrpc import Json
from ...settings import Settings
from ..pool import ChromePool
from ..tab import Tab
from ..workspaces import Workspaces

T = TypeVar("T")

MAX_WAIT_MS = 600_000
# OpenChrome's arguments that could not change what a call does here. Any others are refused.
IGNORED_ARGUMENTS = frozenset({
    "allowHeadedFallback", "autoFallback", "capture_artifact", "compact", "compression",
    "diagnostics", "fallback", "includePagination", "include_metrics", "intent", "locatorFallback",
    "planningProfile", "recall", "returnAfterState", "stealthSettleMs", "verify", "vision_fallback",
})  # fmt: skip


@attrs.frozen(kw_only=True)
class WorkspaceArguments:
    """The arguments of every tool that works in a workspace."""

    ignored: ClassVar[frozenset[str]] = IGNORED_ARGUMENTS
    workspace: str | None = None


@attrs.frozen(kw_only=True)
class TabArguments(WorkspaceArguments):
    """The arguments of every tool that works on one tab."""

    tabId: str


@attrs.frozen
class Browser:
    """The state that outlives a call. Every tool gets it as its first parameter."""

    settings: Settings
    workspaces: Workspaces
    chromes: ChromePool

    def tab(self, call: Call, args: TabArguments) -> Tab:
        return self.workspaces.find_tab(call, args.tabId, args.workspace)


def milliseconds(default: int, description: str = "", *, minimum: int = 0) -> float:
    field: float = param(description, default=default, minimum=minimum, maximum=MAX_WAIT_MS)
    return field


def required(value: T | None, name: str) -> T:
    """Return an argument that the schema has as optional, but that this call needs."""
    if value is None:
        raise ToolError(f"Error: Missing required argument(s): {name}")
    return value


def require_write_scope(call: Call, what: str) -> None:
    if not call.principal.may("write"):
        raise ToolError(f"Forbidden: {what} requires scope 'write'.")


def as_json(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
