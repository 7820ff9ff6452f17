"""The `openchrome` fixture, which pytest finds once this package is installed."""

from collections.abc import Iterator

import pytest

from .daemon import Daemon


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "openchrome(*flags, env): how the fixture starts its daemon")


@pytest.fixture
def openchrome(request: pytest.FixtureRequest) -> Iterator[Daemon]:
    """A daemon of this test's own. `@pytest.mark.openchrome("--strict")` gives it flags."""
    mark = request.node.get_closest_marker("openchrome")
    with Daemon(*mark.args, **mark.kwargs) if mark else Daemon() as daemon:
        yield daemon
