"""The `openchrome` fixture, which pytest finds once this package is installed."""

from collections.abc import Iterator

import pytest

from .daemon import Daemon


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "openchrome(*flags, env): how the fixture starts its daemon")


@pytest.fixture
def openchrome(request: pytest.FixtureRequest) -> Iterator[Daemon]:
    """A daemon for this test alone. `@pytest.mark.openchrome("--strict")` gives it flags."""
    mark = request.node.get_closest_marker("openchrome")
    daemon = Daemon(*mark.args, **mark.kwargs) if mark else Daemon()
    with daemon:
        yield daemon
