"""Results as a Markdown table, and that table put in its place on the benchmarks page."""

import re
import statistics
from collections.abc import Sequence
from pathlib import Path

from .results import LOAD_CPU, Results, Target, applicable

SATURATED = 0.9  # of a core
LOAD_LIMITED = "† The load generator was the limit, not the server: see the work per CPU second."


def render(results: Results, targets: Sequence[Target]) -> str:
    names = results.names()
    rows = [["Figure", "Case", *names, "Ratio", "Target"]]
    for figure, cases in results.samples.items():
        if figure == LOAD_CPU:
            continue
        for case in cases:
            cells = [_cell(results, figure, case, name) for name in names]
            ratio = results.ratio(figure, case)
            verdicts = [_verdict(results, case, t) for t in applicable(targets, figure, case)]
            shown = "" if ratio is None else f"{ratio:.2f}x"
            rows.append([figure, case, *cells, shown, "; ".join(filter(None, verdicts))])
    table = _table(rows)
    notes = [LOAD_LIMITED] if "†" in table else []
    for case, reasons in results.failures.items():
        notes += [f"{name} failed in “{case}”: `{reason}`" for name, reason in reasons.items()]
    return "\n\n".join([table, *notes, results.setup]) + "\n"


def replace_section(page: Path, suite: str, text: str) -> None:
    """Rewrite what stands between `<!-- suite -->` and `<!-- /suite -->`."""
    start, end = f"<!-- {suite} -->\n", f"<!-- /{suite} -->"
    before, _, after = re.split(f"{start}|{end}", page.read_text())
    page.write_text(before + start + text + end + after)


def _cell(results: Results, figure: str, case: str, name: str) -> str:
    values = results.samples[figure][case].get(name)
    if not values:
        return "failed" if name in results.failures.get(case, {}) else ""
    median = statistics.median(values)
    text = f"{median:,.0f}" if abs(median) >= 100 else f"{median:.3g}"
    if len(values) > 1 and median:
        text += f" ±{(max(values) - min(values)) / 2 / abs(median):.0%}"
    load = results.samples.get(LOAD_CPU, {}).get(case, {}).get(name, [0])
    if figure.endswith("/s") and statistics.median(load) > SATURATED:
        text += " †"
    return text


def _verdict(results: Results, case: str, target: Target) -> str:
    ratio = results.ratio(target.figure, case, target.against)
    if ratio is None:
        return ""
    opponent = f" {target.against} ({ratio:.2f}x)" if target.against else ""
    return f"{target.ratio:g}x{opponent} {'holds' if ratio >= target.ratio else '**missed**'}"


def _table(rows: list[list[str]]) -> str:
    """Aligned, so that it reads in a terminal too, and without the columns that stayed empty."""
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    lines = [list(map(str.ljust, row, widths)) for row in zip(*columns, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
