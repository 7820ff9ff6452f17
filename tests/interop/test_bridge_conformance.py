"""The official conformance suite's server scenarios, through the bridge."""

import conformance
from bridging import TOKEN, http_bridge
from wire import LEGACY, MODERN


def through_bridge(servers, host_revision, upstream_revision, folder):
    words = ("--toolset", "bridging_tools:scored", "--http", "0", "--protocol", upstream_revision)
    daemon = servers.spawn(*words, OPENCHROME_AUTH_TOKEN=TOKEN)
    flags = ("--protocol", host_revision, "--allow-unauthenticated-http")
    bridge = http_bridge(servers, daemon.url, *flags, OPENCHROME_AUTH_TOKEN="")
    return conformance.run_suite(bridge.url, host_revision, folder)


def test_a_legacy_host_on_a_stateless_upstream(servers, tmp_path):
    scenarios = through_bridge(servers, LEGACY, MODERN, tmp_path)
    assert len(scenarios) == 33
    # Not scored. Its tool drops the upstream's stream, which 2026-07-28 cannot resume.
    del scenarios["server-sse-polling"]
    assert conformance.faults(scenarios) == {}


def test_a_stateless_host_on_a_legacy_upstream(servers, tmp_path):
    scenarios = through_bridge(servers, MODERN, LEGACY, tmp_path)
    # Not scored. The upstream has no tasks extension, so the bridge claims none.
    scenarios = {name: checks for name, checks in scenarios.items() if "tasks-" not in name}
    assert len(scenarios) == 40
    assert conformance.faults(scenarios) == {}
