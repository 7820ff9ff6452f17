"""What --docs does: rewrite a suite's plot and its few rows in docs/benchmarks.md."""

import re
from collections.abc import Collection
from pathlib import Path
from types import ModuleType

from . import plots, report
from .install import ROOT
from .results import Results, Row

PAGE = ROOT / "docs" / "benchmarks.md"


def update(page: Path, results: Results, suite: ModuleType) -> None:
    """Rewrite what stands between `<!-- suite -->` and `<!-- /suite -->`."""
    image = plots.draw(results, suite.PLOT, page.parent)
    rows = [row for row in results.rows() if row in suite.PAGE_ROWS]
    table = report.render(results, suite.TARGETS, rows)
    section = "\n\n".join(filter(None, [image, table.rstrip(), describe_losses(results, rows)]))
    start, end = f"<!-- {results.suite} -->\n", f"<!-- /{results.suite} -->"
    before, _, after = re.split(f"{start}|{end}", page.read_text())
    page.write_text(f"{before}{start}{section}\n{end}{after}")


def describe_losses(results: Results, shown: Collection[Row]) -> str:
    """Name each case in which a peer beats us, unless a row that is shown says so already."""
    ratios = {row: results.ratio(*row) for row in results.rows()}
    lost = {row: ratio for row, ratio in ratios.items() if ratio is not None and ratio < 1}
    named = {case for figure, case in lost if (figure, case) in shown}
    losses = []
    for (figure, case), ratio in lost.items():
        if case not in named:
            named.add(case)
            losses.append(f"“{case}” ({figure}, {ratio:.2f}x)")
    return f"Outside the table, a peer is ahead in {'; '.join(losses)}." if losses else ""
