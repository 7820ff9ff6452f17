"""Each benchmark suite works, for a moment and against our server alone. No time is asserted."""

import contextlib
import http.server
import json
import re
import shlex
import subprocess
import sys
import threading

import pytest
from programs import ROOT, need

sys.path.insert(0, str(ROOT))  # the benchmarks are not installed with the package

from benchmarks import report, servers
from benchmarks.__main__ import PAGE, SUITES, parse_arguments
from benchmarks.results import LOAD_CPU, OURS, Results, Target


def bench(out, *arguments):
    need("wrk")  # or the runner would install it
    command = [sys.executable, "-m", "benchmarks", "--smoke", "--out", out, *arguments]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize("suite", SUITES)
def test_suite_runs_and_has_its_place_on_the_page(suite, tmp_path):
    if suite == "browser":
        need("chromium", "google-chrome")
    done = bench(tmp_path, suite)
    assert done.returncode == 0, done.stderr
    results = Results.load(tmp_path, suite)
    assert results.samples
    assert results.failures == {}
    text = (tmp_path / f"{suite}.md").read_text()
    assert ("![" in text) == (tmp_path / f"benchmarks-{suite}.png").exists()

    page = tmp_path / "page.md"
    page.write_text(PAGE.read_text())
    report.replace_section(page, suite, "stale\n")
    report.replace_section(page, suite, text)
    assert f"<!-- {suite} -->\n{text}<!-- /{suite} -->" in page.read_text()


def test_the_commands_and_options_on_the_page_are_the_runners():
    prose = re.sub(r"<!-- (\w+) -->.*?<!-- /\1 -->", "", PAGE.read_text(), flags=re.DOTALL)
    commands = re.findall(r"^tox -e bench(?: --)?(.*)", prose, re.MULTILINE)
    assert commands
    for command in commands:
        parse_arguments(shlex.split(command.replace("$!", "1"), comments=True))
    options = {f"--{name}" for name in vars(parse_arguments([])) if name != "suites"}
    table = "".join(re.findall(r"^\| `--[^|]*", prose, re.MULTILINE))
    assert set(re.findall(r"--\w+", table)) | {"--quick"} == options


def test_url_measures_a_running_server(tmp_path):
    with servers.daemon([*servers.command(OURS), *servers.HTTP]) as (child, endpoint):
        header = f"Authorization: {endpoint.headers['Authorization']}"
        where = ["--url", endpoint.url, "--header", header, "--pid", str(child.popen.pid)]
        done = bench(tmp_path, *where, "--case", "28, 1 ", "--case", "streams")
    assert done.returncode == 0, done.stderr
    for suite in "keepalive", "fanout", "idle":
        results = Results.load(tmp_path, suite)
        assert (results.names(), results.failures) == (["yours"], {})


@contextlib.contextmanager
def mock_server(handle):
    class Handler(http.server.BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if (reply := handle(request, self.wfile)) is not None:
                body = json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}).encode()
                self.wfile.write(
                    b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body)
                )

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # wrk leaves with a reset
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/mcp"
        finally:
            server.shutdown()


def echoed(text, **fields):
    return {"result": {"content": [{"type": "text", "text": text}]}, **fields}


@pytest.mark.parametrize(
    ("answer", "accepted"),
    [
        (echoed, True),
        (lambda text: echoed(text[:-1]), False),
        (lambda text: echoed(text[:-1] + "?"), False),
        (lambda text: echoed(text + "x"), False),
        (lambda text: echoed(text, id=1), False),
        (lambda text: {"error": {"code": -32603, "message": "no"}}, False),
    ],
    ids=["right", "cut", "altered", "longer", "another id", "error"],
)
def test_a_wrong_reply_fails_the_case(answer, accepted, tmp_path):
    case = "2026-07-28, 1 connection"
    with mock_server(lambda request, _: answer(request["params"]["arguments"]["text"])) as url:
        done = bench(tmp_path, "keepalive", "--url", url, "--case", case)
    failures = Results.load(tmp_path, "keepalive").failures
    assert (done.returncode, list(failures)) == ((0, []) if accepted else (1, [case]))
    assert accepted or "0 right" in failures[case]["yours"]


def test_a_folded_event_is_not_delivered(tmp_path):
    streams = {}

    def event(id, method):
        params = {"_meta": {"io.modelcontextprotocol/subscriptionId": id}}
        message = {"jsonrpc": "2.0", "method": f"notifications/{method}", "params": params}
        streams[id].write(f"data: {json.dumps(message)}\r\n\r\n".encode())

    def fold_everything(request, connection):
        if request["method"] == "subscriptions/listen":
            streams[request["id"]] = connection
            connection.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
            return event(request["id"], "subscriptions/acknowledged")
        for id in streams:
            event(id, "tools/list_changed")
        return {"result": {"tools": []}}

    case = "2026-07-28, 1 listener, bursts of 100"
    with mock_server(fold_everything) as url:
        bench(tmp_path, "fanout", "--url", url, "--case", case)
    assert Results.load(tmp_path, "fanout").samples["events folded or lost"] == {
        case: {"yours": [99]}
    }


def test_the_table_holds_medians_to_the_best_peer():
    results = Results("suite", "A machine.")
    for rate in 900, 1000, 1300:
        results.add("small", OURS, {"calls/s": rate, "MiB": 30, LOAD_CPU: 0.95})
    results.add("small", "fast", {"calls/s": 400, "MiB": 90})
    results.add("small", "lean", {"calls/s": 100, "MiB": 45})
    targets = [
        Target("small", "calls/s", 2.5),
        Target("*", "calls/s", 3),
        Target("*", "calls/s", 11, against="lean"),
        Target("*", "MiB", 2),
    ]
    lines = report.render(results, targets).splitlines()
    rows = [[cell.strip() for cell in line.split("|")[3:-1]] for line in lines[2:4]]
    assert rows == [
        ["1,000 ±20% †", "400", "100", "2.50x", "2.5x holds; 11x lean (10.00x) **missed**"],
        ["30 ±0%", "90", "45", "1.50x", "2x **missed**"],
    ]
