"""What is measured: one module for each suite that the command line can name.

Each module defines:

- `run(bench)`, which measures the suite's cases.
- `TARGETS`, the ratios that our server should reach.
- `PLOT`, the figure to draw, or None.
- `PAGE_ROWS`, if it has a plot: the figure and case of each row that docs/benchmarks.md shows.
"""
