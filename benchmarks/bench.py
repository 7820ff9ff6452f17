"""What a suite is handed: which cases and contenders to run, for how long, and the results.

A suite is a module with `run(bench)`, a list `TARGETS`, and `PLOT`, the figure to draw.
"""

import fnmatch
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

import attrs

from .results import OURS, YOURS, Figures, Results

T = TypeVar("T")

# A peer whose turn overruns this far is not measured again: one burst can take it many seconds.
LONG_TURN_SECONDS = 3


class Failed(Exception):
    """A contender refused the work, answered wrongly or did not answer."""


FAILURES = (Failed, OSError, ValueError)  # also a broken connection, and what cannot be parsed


@attrs.frozen
class Foreign:
    """Someone's running server, measured in place of ours."""

    url: str
    headers: dict[str, str]
    pid: int | None


@attrs.frozen
class Bench:
    results: Results
    rounds: int
    seconds: float  # of one contender's turn in one round
    quick: bool = False  # only the cases that have a headline target
    smoke: bool = False  # ours alone, small and for a moment, to show that the suite works
    servers: list[str] = attrs.Factory(list)
    cases: list[str] = attrs.Factory(list)
    foreign: Foreign | None = None

    def contenders(self, *usual: str, also: Iterable[str] = ()) -> list[str]:
        """Who takes part. Those in `also` do so only when asked for by name."""
        if self.foreign:
            return [YOURS, *(name for name in (*usual, *also) if name in self.servers)]
        if self.servers:
            return [name for name in (*usual, *also) if name in self.servers]
        if self.smoke and OURS in usual:
            return [OURS]
        return list(usual)

    def wants(self, case: str, *, headline: bool = True) -> bool:
        if self.cases:
            return any(fnmatch.fnmatchcase(case.lower(), f"*{p.lower()}*") for p in self.cases)
        return headline or not self.quick

    def compare(
        self, case: str, contenders: Mapping[str, T], measure: Callable[[T], Figures]
    ) -> None:
        """Measure each contender once a round, reversing the order from round to round."""
        order = list(contenders)
        for _ in range(self.rounds):
            for name in list(order):
                started = time.monotonic()
                try:
                    self.record(case, name, measure(contenders[name]))
                except FAILURES as error:
                    self.fail(case, name, error)
                    order.remove(name)
                    continue
                overrun = time.monotonic() - started - self.seconds
                if name != OURS and overrun > LONG_TURN_SECONDS:
                    order.remove(name)
            order.reverse()

    def record(self, case: str, name: str, figures: Figures) -> None:
        self.results.add(case, name, figures)
        shown = ", ".join(f"{value:,.6g} {figure}" for figure, value in figures.items())
        self._progress(case, name, shown)

    def fail(self, case: str, name: str, error: Exception) -> None:
        self.results.fail(case, name, str(error))
        self._progress(case, name, f"FAILED: {error}")

    def _progress(self, case: str, name: str, text: str) -> None:
        print(f"{self.results.suite} | {case} | {name} | {text}", file=sys.stderr, flush=True)
