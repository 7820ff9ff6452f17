"""A suite's results as a Markdown table."""

import statistics
from collections.abc import Sequence

from .results import LOAD_CPU, Results, Row, Target, applicable

SATURATED = 0.9  # A load generator that uses more of its core than this limits the rate.
REGRESSION = 0.9  # A lower ratio to the baseline is shown in bold.
LOAD_LIMITED = "† The load generator limited this rate. Compare the servers' CPU time instead."


def render(results: Results, targets: Sequence[Target], rows: Sequence[Row] | None = None) -> str:
    """The table of these rows, or of all, followed by the failures and the set-up."""
    names = results.names()
    lines = [["Figure", "Case", *names, "Against baseline", "Ratio", "Target"]]
    for figure, case in results.rows() if rows is None else rows:
        cells = [_cell(results, figure, case, name) for name in names]
        against_baseline = _baseline_cell(results.ratio_to_baseline(figure, case))
        ratio = results.ratio(figure, case)
        against_peers = "" if ratio is None else f"{ratio:.2f}x"
        verdicts = [_verdict(results, case, t) for t in applicable(targets, figure, case)]
        verdict = "; ".join(filter(None, verdicts))
        lines.append([figure, case, *cells, against_baseline, against_peers, verdict])
    paragraphs = [_table(lines)] if len(lines) > 1 else []
    if paragraphs and "†" in paragraphs[0]:
        paragraphs.append(LOAD_LIMITED)
    for case, reasons in results.failures.items():
        paragraphs += [f"{name} failed in “{case}”: `{why}`" for name, why in reasons.items()]
    return "\n\n".join([*paragraphs, results.setup]) + "\n"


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


def _baseline_cell(ratio: float | None) -> str:
    if ratio is None:
        return ""
    return f"**{ratio:.2f}x**" if ratio < REGRESSION else f"{ratio:.2f}x"


def _verdict(results: Results, case: str, target: Target) -> str:
    ratio = results.ratio_for(target, case)
    if ratio is None:
        return ""
    verdict = "holds" if ratio >= target.ratio else "**missed**"
    if opponent := target.against or target.own_case:
        # The row already shows the part of a case's name that comes before the last comma.
        return f"{target.ratio:g}x {opponent.split(', ')[-1]} ({ratio:.2f}x) {verdict}"
    return f"{target.ratio:g}x {verdict}"


def _table(rows: list[list[str]]) -> str:
    """Leave out the empty columns, and align the others so that they can be read in a terminal."""
    columns = [column for column in zip(*rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    lines = [list(map(str.ljust, row, widths)) for row in zip(*columns, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
