"""Which tools `--tools-only` and `--disable-tools` leave to be served."""

from collections.abc import Iterable, Mapping

from ..settings import Settings, UsageError
from .items import Item

# OpenChrome's configs name these groups, so each is accepted even if no tool is in it.
ACCEPTED_GROUPS = (
    *("core", "crawl", "pilot", "profile"),
    *("recording", "storage", "totp", "workflow"),
)


class ToolSelection:
    """The two lists, whose entries are tools' names or groups. Letter case does not matter."""

    def __init__(self, settings: Settings, toolsets: Iterable[Mapping[str, Item]]) -> None:
        """Stop the start on an unknown entry. A misspelled one would leave its tool served."""
        self._only = {entry.lower() for entry in settings.tools_only}
        self._disabled = {entry.lower() for entry in settings.disable_tools}
        self.is_partial = bool(self._only or self._disabled)
        tools = [tool for by_name in toolsets for tool in by_name.values()]
        known = set(ACCEPTED_GROUPS).union(*map(_names_of, tools))
        for flag, entries in {
            "--tools-only": self._only,
            "--disable-tools": self._disabled,
        }.items():
            if unknown := entries - known:
                raise UsageError(f"{flag}: no tool or group of tools is named {min(unknown)!r}")

    def withholds(self, kind: str, item: Item) -> bool:
        if not self.is_partial or kind != "tools":
            return False
        names = _names_of(item)
        return bool(names & self._disabled or (self._only and not names & self._only))


def _names_of(tool: Item) -> set[str]:
    return {tool.listing["name"].lower(), tool.group.lower()}
