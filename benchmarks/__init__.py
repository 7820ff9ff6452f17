"""Benchmarks of openchrome_ref beside its peers. docs/benchmarks.md gives the method.

`suites/` says what is measured, `harness/` measures and reports it, and `servers/` holds the
server programs that were written to be measured.
"""
