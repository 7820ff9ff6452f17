"""Benchmarks of openchrome_ref beside its peers. docs/benchmarks.md gives the method."""
