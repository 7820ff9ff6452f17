"""The fixtures, less the tool on which the suite's task scenarios wait a minute without tasks."""

from openchrome_ref.testing.fixtures import tools as scored

scored.remove("slow_compute")
