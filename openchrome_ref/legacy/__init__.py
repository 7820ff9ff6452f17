"""The revisions before 2026-07-28, as a wrapper around the stateless core."""
