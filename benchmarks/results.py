"""The samples of one suite, their JSON file, and the targets that they are held to."""

import fnmatch
import json
import math
import statistics
from collections.abc import Iterable
from pathlib import Path

import attrs

OURS = "openchrome_ref"
YOURS = "yours"  # the server at --url

# One turn's measurements, by name and unit. More is better for a rate, whose name ends in
# "/s" or "/CPU s"; less is better for every other figure.
Figures = dict[str, float]

# The share of its core that the load generator used. It marks a figure and has no row.
LOAD_CPU = "load CPU share"


def is_rate(figure: str) -> bool:
    return figure.endswith(("/s", "/CPU s"))


@attrs.frozen
class Target:
    """In the cases that match, ours is to be `ratio` times better: half the time is 2."""

    case: str  # a glob
    figure: str
    ratio: float
    against: str | None = None  # the best peer, unless one is named


@attrs.frozen
class Results:
    suite: str
    setup: str  # the machine and the effort, in words
    samples: dict[str, dict[str, dict[str, list[float]]]] = attrs.Factory(dict)
    failures: dict[str, dict[str, str]] = attrs.Factory(dict)

    def add(self, case: str, name: str, figures: Figures) -> None:
        for figure, value in figures.items():
            by_name = self.samples.setdefault(figure, {}).setdefault(case, {})
            by_name.setdefault(name, []).append(value)

    def fail(self, case: str, name: str, reason: str) -> None:
        self.failures.setdefault(case, {})[name] = reason

    def names(self) -> list[str]:
        """Every contender that has a sample, in order of appearance."""
        rows = (row for cases in self.samples.values() for row in cases.values())
        return list(dict.fromkeys(name for row in rows for name in row))

    def ratio(self, figure: str, case: str, against: str | None = None) -> float | None:
        """How many times better ours (or the server at --url) is, if both sides were measured."""
        row = self.samples[figure][case]
        medians = {name: statistics.median(values) for name, values in row.items()}
        own = medians.pop(YOURS if YOURS in medians else OURS, None)
        peers = [value for name, value in medians.items() if against in (None, name)]
        if own is None or not peers:
            return None
        more, less = (own, max(peers)) if is_rate(figure) else (min(peers), own)
        if less <= 0:
            return math.inf if more > 0 else 1
        return more / less

    def save(self, directory: Path) -> None:
        text = json.dumps(attrs.asdict(self), indent=1)
        (directory / f"{self.suite}.json").write_text(text + "\n")

    @classmethod
    def load(cls, directory: Path, suite: str) -> "Results":
        return cls(**json.loads((directory / f"{suite}.json").read_text()))


def applicable(targets: Iterable[Target], figure: str, case: str) -> list[Target]:
    """For each opponent, the first target that matches; so list the particular ones first."""
    found: dict[str | None, Target] = {}
    for target in targets:
        if target.figure == figure and fnmatch.fnmatchcase(case, target.case):
            found.setdefault(target.against, target)
    return list(found.values())
