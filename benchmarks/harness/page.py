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
    table = report.render(results, suite.TARGETS, select_rows(results, suite.PAGE_ROWS))
    start, end = f"<!-- {results.suite} -->\n", f"<!-- /{results.suite} -->"
    before, _, after = re.split(f"{start}|{end}", page.read_text())
    page.write_text(f"{before}{start}{image}\n\n{table}{end}{after}")


def select_rows(results: Results, chosen: Collection[Row]) -> list[Row]:
    """The chosen rows, and for each case in which a peer beats us, the first row that shows it."""
    rows = []
    lost_cases = set()
    for figure, case in results.rows():
        ratio = results.ratio(figure, case)
        is_first_loss = ratio is not None and ratio < 1 and case not in lost_cases
        if is_first_loss:
            lost_cases.add(case)
        if is_first_loss or (figure, case) in chosen:
            rows.append((figure, case))
    return rows
