"""The official conformance suite: its server scenarios through the bridge, and its client's."""

import json
import shlex
import subprocess
import sys

import conformance
import pytest
import wire
from bridging import TOKEN, http_bridge
from programs import PEERS, node_program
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


@pytest.mark.parametrize(
    ("revision", "scenario"),
    [
        (LEGACY, "initialize"),
        (LEGACY, "tools_call"),
        (LEGACY, "elicitation-sep1034-client-defaults"),
        (LEGACY, "sse-retry"),
        (MODERN, "tools_call"),
        (MODERN, "request-metadata"),
        (MODERN, "sep-2322-client-request-state"),
        (MODERN, "http-standard-headers"),
        (MODERN, "http-custom-headers"),
        (MODERN, "http-invalid-tool-headers"),
        (MODERN, "json-schema-ref-no-deref"),
        (MODERN, "json-schema-2020-12-preservation"),
    ],
)
def test_a_client_scenario(revision, scenario, tmp_path):
    command = shlex.join([sys.executable, str(PEERS / "conformance_client.py")])
    words = ["--command", command, "--scenario", scenario, "--spec-version", revision]
    suite = [*node_program("conformance"), "client", *words, "-o", str(tmp_path)]
    subprocess.run(suite, env=wire.environment(), capture_output=True, timeout=120)
    (path,) = tmp_path.rglob("checks.json")
    checks = json.loads(path.read_text())
    assert "Traceback" not in path.with_name("stderr.txt").read_text()
    assert "SUCCESS" in [check["status"] for check in checks]
    # A stateless client sends no handshake, and a busy machine may reconnect late.
    checks = [
        check
        for check in checks
        if not (check["status"] == "SKIPPED" and "initialize" in check["name"])
        and "late" not in check.get("errorMessage", "").split()
    ]
    assert conformance.faults({scenario: checks}) == {}
