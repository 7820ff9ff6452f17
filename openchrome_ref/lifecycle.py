"""The table of transports, the rule for removing one, and the boot warning. No I/O."""

import calendar
import datetime
import re
from collections.abc import Sequence
from typing import NamedTuple, Self

import attrs

from .jsonrpc import Json

VERSION = "1.0.0"
POLICY_URL = "https://github.com/shaun0927/openchrome/blob/main/docs/transport-lifecycle.md"
OVERLAP_MINORS = 3
OVERLAP_MONTHS = 6
COLUMNS = ("Transport", "Selector", "Status", "Since", "Sunset", "Use")


class Version(NamedTuple):
    major: int
    minor: int
    patch: int

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := re.fullmatch(r"[vV]?(\d+)\.(\d+)\.(\d+)", text.strip())):
            raise ValueError(f"{text!r} is not a version such as 1.11.0")
        return cls(*map(int, match.groups()))

    def __str__(self) -> str:
        return f"v{self.major}.{self.minor}.{self.patch}"


@attrs.frozen
class Deprecation:
    """Announced in `version` on `date`. The sunset defaults to the earliest that is allowed."""

    version: Version
    date: datetime.date
    sunset: Version = attrs.field()
    sunset_date: datetime.date = attrs.field()

    @sunset.default
    def _earliest_version(self) -> Version:
        return Version(self.version.major, self.version.minor + OVERLAP_MINORS, 0)

    @sunset_date.default
    def _earliest_date(self) -> datetime.date:
        year, month = divmod(self.date.year * 12 + self.date.month - 1 + OVERLAP_MONTHS, 12)
        last_day = calendar.monthrange(year, month + 1)[1]
        return datetime.date(year, month + 1, min(self.date.day, last_day))

    def __attrs_post_init__(self) -> None:
        version, date = self._earliest_version(), self._earliest_date()
        if self.sunset < version or self.sunset_date < date:
            raise ValueError(f"the sunset is too early: the earliest is {version}, on {date}")

    def allows_removal(self, version: Version, date: datetime.date) -> bool:
        return version >= self.sunset and date >= self.sunset_date


@attrs.frozen
class Transport:
    name: str
    selector: str
    since: Version
    use: str
    parts: tuple[str, ...]  # What it runs; it warns for each of these that is deprecated.
    deprecation: Deprecation | None = None

    def to_json(self) -> Json:
        notice = self.deprecation
        return {
            "transport": self.name,
            "selector": self.selector,
            "status": "deprecated" if notice else "stable",
            "since": str(self.since),
            "sunset": notice and f"{notice.sunset}, not before {notice.sunset_date}",
            "use": self.use,
        }

    def row(self) -> str:
        return _row([cell or "—" for cell in self.to_json().values()])

    def warning(self) -> str | None:
        """The boot warning, less the `[openchrome]` that begins every line on stderr."""
        if not self.deprecation:
            return None
        return (
            f'DEPRECATION WARNING: transport "{self.name}" is deprecated as of '
            f"{self.deprecation.version}. Sunset: {self.deprecation.sunset}. "
            f"Migrate before that release. See: {POLICY_URL}"
        )


TRANSPORTS = {
    transport.name: transport
    for transport in (
        Transport(
            "stdio",
            "default, or `OPENCHROME_TRANSPORT=stdio`",
            Version(1, 0, 0),
            "One host that starts the server itself",
            ("stdio",),
        ),
        Transport(
            "http",
            "`--http [port]`, or `OPENCHROME_TRANSPORT=http`",
            Version(1, 0, 0),
            "A daemon that many clients share, with a token or API keys",
            ("http",),
        ),
        Transport(
            "both",
            "`OPENCHROME_TRANSPORT=both`",
            Version(1, 0, 0),
            "A stdio host, with dashboards that watch over HTTP",
            ("stdio", "http"),
        ),
    )
}


def _row(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def table() -> str:
    rows = [transport.row() for transport in TRANSPORTS.values()]
    return "\n".join([_row(COLUMNS), _row(["---"] * len(COLUMNS)), *rows])


def warnings(selected: str) -> list[str]:
    names = dict.fromkeys((selected, *TRANSPORTS[selected].parts))
    return [warning for name in names if (warning := TRANSPORTS[name].warning())]


def plan(name: str, notice: Deprecation) -> str:
    """What deprecating a transport would take. It changes nothing."""
    transport = attrs.evolve(TRANSPORTS[name], deprecation=notice)
    if notice.version < transport.since:
        raise ValueError(f"{name} exists only since {transport.since}")
    others = [
        f"{other.name} ({other.selector})"
        for other in TRANSPORTS.values()
        if other.name != name and name not in other.parts and not other.deprecation
    ]
    return f"""\
Earliest removal: {notice.sunset}, and not before {notice.sunset_date}. Both must have passed.

Table row:
{transport.row()}

Boot warning:
[openchrome] {transport.warning()}

Announcement:
The "{name}" transport is deprecated as of {notice.version} ({notice.date}). It keeps working, \
with a warning at boot, until it is removed in {notice.sunset} or later, on or after \
{notice.sunset_date}. Please migrate to {" or ".join(others) or "its successor"}. \
See {POLICY_URL}"""
