"""The config in docs/, with a real nginx, TLS and two replicas."""

import concurrent.futures
import getpass
import itertools
import socket
import ssl
import subprocess

import pytest
import trustme
import wire
from programs import ROOT, need
from wire import ASKABLE, LEGACY, MODERN, TASKS, until

from openchrome_ref.daemon import api_keys


class Cluster:
    def __init__(self, servers, folder):
        self._servers, self.folder = servers, folder
        with api_keys.Store(str(folder / "keys")).edit() as stored:
            self.tokens, made = zip(
                *(api_keys.mint(f"t{n}", ["write"], "", None) for n in range(20)), strict=True
            )
            stored += made
        # Another address than the other tests use, so that none takes a port during a restart.
        self.ports, self.replicas = {}, {}
        self.start("a"), self.start("b")

    def start(self, name):
        flags = [
            "--toolset",
            "browser",
            "--toolset",
            "extras:tools",
            "--replica",
            name,
            "--name",
            name,
        ]
        self.replicas[name] = process = self._servers.daemon(
            *flags,
            *("--http-host", "127.0.0.2", "--http", self.ports.get(name, "0")),
            OPENCHROME_API_KEYS_PATH=str(self.folder / "keys"),
            OPENCHROME_STATE_SECRET="shared by the replicas",
            CHROME_BINARY="/no/chrome",
        )
        self.ports[name] = process.url.split(":")[-1].removesuffix("/mcp")

    def client(self, *arguments, tenant=0):
        return wire.Http(self.url, self.tokens[tenant], *arguments, tls=self.tls).handshake()


@pytest.fixture
def cluster(servers, tmp_path):
    nginx, cluster, port, authority = (
        need("nginx"),
        Cluster(servers, tmp_path),
        wire.free_port(),
        trustme.CA(),
    )
    certificate = authority.issue_cert("127.0.0.1")
    certificate.private_key_pem.write_to_path(tmp_path / "key.pem")
    certificate.cert_chain_pems[0].write_to_path(tmp_path / "certificate.pem")
    cluster.url, cluster.tls = f"https://127.0.0.1:{port}/mcp", ssl.create_default_context()
    authority.configure_trust(cluster.tls)
    site = (ROOT / "docs/nginx.conf").read_text().replace("/etc/openchrome", str(tmp_path))
    for name, documented in (("a", 3101), ("b", 3102)):
        site = site.replace(f"127.0.0.1:{documented} ", f"127.0.0.2:{cluster.ports[name]} ")
    site = site.replace("listen 443", f"listen 127.0.0.1:{port}")
    temporary = "".join(
        f"{kind}_temp_path {kind};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (tmp_path / "nginx.conf").write_text(
        f"daemon off; pid pid; user {getpass.getuser()}; events {{}}"
        f"http {{ access_log off; {temporary}\n{site} }}"
    )
    with subprocess.Popen([nginx, "-p", tmp_path, "-c", "nginx.conf", "-e", "errors"]) as process:

        def listening():
            assert process.poll() is None, (tmp_path / "errors").read_text()
            with socket.socket() as sock:
                return sock.connect_ex(("127.0.0.1", port)) == 0

        try:
            until(listening)
            yield cluster
        finally:
            process.terminate()


def replica_of(result):
    return result["_meta"][wire.PREFIX + "serverInfo"]["name"]


def test_routing(cluster):
    client = cluster.client(MODERN, ASKABLE | TASKS)
    progress = client.start(
        client.message(
            "tools/call", name="sleep", arguments={"seconds": 999}, _meta={"progressToken": 1}
        )
    )
    assert next(progress)["params"]["progress"] == 1  # SSE is not held back.
    progress.close()

    name = "test_input_required_result_request_state"
    first = client.request("tools/call", name=name)
    answers = {"confirm": {"action": "decline"}}
    last = client.request(
        "tools/call", name=name, requestState=first["requestState"], inputResponses=answers
    )
    assert "state-ok" in wire.text_of(last) and {replica_of(first), replica_of(last)} == {"a", "b"}

    for task in [client.call("slow_compute", seconds=99) for _ in range(2)]:
        states = [client.request("tasks/get", taskId=task["taskId"]) for _ in range(3)]
        assert set(map(replica_of, states)) == {replica_of(task)}

    browser_tools = wire.Stdio(cluster._servers.spawn(), MODERN).tools()
    homes = set()
    for tenant in range(20):
        client, session = (
            cluster.client(MODERN, tenant=tenant),
            cluster.client(LEGACY, tenant=tenant),
        )
        names = browser_tools if tenant < 2 else ["navigate"] * 2
        [home] = {replica_of(client.call(name, unsupported=1)) for name in names}
        assert session.session.startswith(home + ".") and session.tools() and session.tools()
        homes.add(home)
    assert homes == {"a", "b"}
    assert client.send(b" " * ((10 << 20) + 1)).json()["error"]["code"] == -32600


def test_with_a_replica_killed(cluster):
    sessions = {c.session[0]: c for c in (cluster.client(LEGACY, tenant=n) for n in range(20))}
    cluster.replicas["a"].popen.kill()
    cluster.replicas["a"].wait()
    modern, orphan = cluster.client(MODERN), sessions["a"]
    assert [replica_of(modern.call("greet")) for _ in range(4)] == ["b"] * 4
    assert sessions["b"].tools()
    assert orphan.send(orphan.message("ping")).status == 404
    orphan.session = None
    assert orphan.handshake().session.startswith("b.") and orphan.tools()


def test_a_rolling_restart_under_load_loses_no_accepted_call(cluster):
    numbers, served, refused, stop = itertools.count(), [], [], []

    def load(client):
        while not stop:
            name = str(cluster.folder / f"call-{next(numbers)}")
            reply = client.send(
                client.message(
                    "tools/call", name="leave_mark", arguments={"name": name, "seconds": 0.05}
                )
            )
            if reply.status == 200:
                assert wire.text_of(reply.json()["result"]) == name
            (served if reply.status == 200 else refused).append(name)

    def more_calls():
        count = len(served)
        until(lambda: len(served) > count + 30)

    with concurrent.futures.ThreadPoolExecutor() as pool:
        workers = [pool.submit(load, cluster.client(MODERN)) for _ in range(4)]
        try:
            for name in "ab":
                more_calls()
                cluster.replicas[name].popen.terminate()
                assert cluster.replicas[name].wait() == 0
                cluster.start(name)
            more_calls()
        finally:
            stop.append(True)
    for worker in workers:
        worker.result()
    marks = {str(path): path.read_text() for path in cluster.folder.glob("call-*")}
    assert marks == dict.fromkeys(
        served, "ran\n"
    )  # Each call that ran did so once, and was answered.
    assert len(refused) <= 2  # The kernel resets a connection that lands between accept and close.
