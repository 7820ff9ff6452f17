"""Getting a Chrome: finding, launching and ending our own, or attaching to the user's."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import attrs
import trio

from ..handler import ToolError
from ..settings import Settings, child_environment
from .cdp import CdpError, Channel, Connection, Link, PipeLink, WebSocketLink

START_SECONDS = 30
EXIT_SECONDS = 3  # for Chrome to save a profile that is kept
STDERR_KEPT = 600  # bytes, to say why a launch failed

BINARIES = (
    "google-chrome-stable",
    "google-chrome",
    "chromium",
    "chromium-browser",
    "/Applications/Google Chrome.app/Contents/MacOS/Google Chrome",
    "/Applications/Chromium.app/Contents/MacOS/Chromium",
)
DISABLED_FEATURES = (
    # These call Google.
    "AutofillServerCommunication",
    "MediaRouter",
    "NetworkTimeServiceQuerying",
    "OptimizationHints",
    "Translate",
    # Tabs that share a process hang together.
    "ProcessPerSiteUpToMainFrameThreshold",
    # These make each window, navigation or input cost more.
    "BackForwardCache",
    "DeferRendererTasksAfterInput",
    "PaintHolding",
    "RenderDocument",
    "SpareRendererForSitePerProcess",
    "WebUIOmniboxAimPopup",
    "WebUIOmniboxPopup",
)
FLAGS = (
    "--remote-debugging-pipe",
    "--no-startup-window",
    "--no-first-run",
    "--no-default-browser-check",
    "--disable-auto-reload",
    "--disable-background-networking",
    "--disable-breakpad",
    "--disable-component-update",
    "--disable-default-apps",
    "--disable-field-trial-config",
    "--disable-sync",
    # The switches above leave two calls home, and these have nowhere to go.
    "--component-updater=url-source=about:blank",
    '--gaia-config-contents={"urls":{"list_accounts_url":{"url":"about:blank"}}}',
    # Tabs work at once, so none may be slowed for being in the background.
    "--disable-background-timer-throttling",
    "--disable-backgrounding-occluded-windows",
    "--disable-renderer-backgrounding",
    "--disable-smooth-scrolling",
    "--enable-features=CDPScreenshotNewSurface",  # a screenshot waits for one frame fewer
    "--disable-features=" + ",".join(DISABLED_FEATURES),
)
THROWAWAY_FLAGS = (
    "--disable-component-extensions-with-background-pages",
    "--disable-extensions",
    "--password-store=basic",
    "--use-mock-keychain",
)

# Chrome wants its pipes as descriptors 3 and 4, and exits when they close. The shell outlives
# a SIGKILL of this process, so a temporary profile ($0) is removed even then.
WRAPPER = """
exec 3<&0 4>&1 </dev/null >/dev/null
"$@" &
exec 3<&- 4>&-
wait
[ -z "$0" ] || rm -rf -- "$0"
"""


@attrs.frozen(kw_only=True)
class Chrome:
    """A running Chrome."""

    root: Channel
    headless: bool  # and launched by us, so that its windows' size is ours to choose
    real_profile: bool
    port: int | None  # of a DevTools endpoint that pages must not reach
    gone: trio.Event


@asynccontextmanager
async def open_chrome(settings: Settings) -> AsyncIterator[Chrome]:
    """Attach or launch, as `settings` say. On the way out, end only a Chrome that we launched."""
    if settings.chrome_port is not None:
        try:
            stream = await trio.open_tcp_stream("localhost", settings.chrome_port)
        except OSError:
            if not settings.auto_launch:
                raise ToolError(
                    f"No Chrome answers on port {settings.chrome_port}. Start one with "
                    f"--remote-debugging-port={settings.chrome_port}, or add --auto-launch."
                ) from None
        else:
            async with stream, _attach(stream, settings.chrome_port) as chrome:
                yield chrome
            return
    async with _launch(settings) as chrome:
        yield chrome


@asynccontextmanager
async def _pump(link: Link) -> AsyncIterator[tuple[Channel, trio.Event]]:
    """Run a connection. It ignores cancellation, so that the body can say goodbye over it."""
    connection, gone, scope = Connection(link), trio.Event(), trio.CancelScope(shield=True)

    async def run() -> None:
        with scope:
            await connection.run()
        gone.set()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(run)
        try:
            yield connection.root, gone
        finally:
            scope.cancel()


@asynccontextmanager
async def _attach(stream: trio.SocketStream, port: int) -> AsyncIterator[Chrome]:
    import h11
    from wsproto.utilities import RemoteProtocolError

    host, link = f"localhost:{port}", WebSocketLink(stream)
    try:
        with trio.fail_after(START_SECONDS):
            version = json.loads(await _get(stream, host, "/json/version"))
            await link.open(host, urlsplit(version["webSocketDebuggerUrl"]).path)
    except (
        *(ValueError, LookupError, TypeError, EOFError),
        *(h11.ProtocolError, RemoteProtocolError, trio.BrokenResourceError, trio.TooSlowError),
    ):
        raise ToolError(f"What listens on port {port} is not Chrome's DevTools.") from None
    async with _pump(link) as (root, gone):
        yield Chrome(root=root, headless=False, real_profile=True, port=port, gone=gone)


async def _get(stream: trio.SocketStream, host: str, target: str) -> bytes:
    import h11

    http, body = h11.Connection(h11.CLIENT), b""
    await stream.send_all(
        http.send(h11.Request(method="GET", target=target, headers=[("Host", host)]))
    )
    while not isinstance(event := http.next_event(), h11.EndOfMessage) and len(body) < 1 << 16:
        if event is h11.NEED_DATA:
            http.receive_data(await stream.receive_some())
        elif isinstance(event, h11.Data):
            body += event.data
    return body


@asynccontextmanager
async def _launch(settings: Settings) -> AsyncIterator[Chrome]:
    binary, kept = find(settings.chrome_binary), settings.user_data_dir
    if kept:
        _check_free(Path(kept).expanduser())
    display = sys.platform == "darwin" or os.getenv("DISPLAY") or os.getenv("WAYLAND_DISPLAY")
    headless = settings.headless or not display
    profile = os.path.expanduser(kept) if kept else tempfile.mkdtemp(prefix="openchrome-")
    command = [binary, *FLAGS, f"--user-data-dir={profile}"]
    command += [] if kept else THROWAWAY_FLAGS
    command += ["--headless", "--mute-audio"] if headless else []
    command += ["--no-sandbox"] if os.geteuid() == 0 else []
    for arg in settings.chrome_args:
        name, _, value = arg.partition("=")
        if name in ("--enable-features", "--disable-features"):  # Chrome reads only the last
            arg = next(flag for flag in reversed(command) if flag.startswith(name)) + "," + value
        command.append(arg)
    ports = (arg.removeprefix("--remote-debugging-port=") for arg in settings.chrome_args)
    port = next((int(port) for port in ports if port.isdecimal()), None)

    async with AsyncExitStack() as stack:
        if not kept:
            stack.callback(shutil.rmtree, profile, ignore_errors=True)
        process = await trio.lowlevel.open_process(
            ["/bin/sh", "-c", WRAPPER, "" if kept else profile, *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=child_environment(),
            start_new_session=True,
        )
        stack.push_async_callback(_kill, process)
        assert process.stdio
        assert process.stderr
        stderr = bytearray()
        nursery = await stack.enter_async_context(trio.open_nursery())
        stack.callback(nursery.cancel_scope.cancel)
        nursery.start_soon(_keep_tail, process.stderr, stderr)
        root, gone = await stack.enter_async_context(_pump(PipeLink(process.stdio)))
        try:
            with trio.fail_after(START_SECONDS):
                await root.send("Browser.getVersion")
        except (CdpError, trio.TooSlowError):
            with trio.move_on_after(1):
                await process.wait()
            said = " ".join(stderr.decode(errors="replace").split()) or "nothing"
            raise ToolError(f"{binary} did not start. It said: {said}") from None
        try:
            yield Chrome(
                root=root, headless=headless, real_profile=bool(kept), port=port, gone=gone
            )
        finally:
            if kept:
                root.post("Browser.close")
                with trio.move_on_after(EXIT_SECONDS, shield=True):
                    await process.wait()


def find(named: str | None) -> str:
    for name in [os.path.expanduser(named)] if named else BINARIES:
        if path := shutil.which(name):
            return path
    raise ToolError(
        (f"{named} is not a program that can be run. " if named else "No Chrome was found. ")
        + "Install Chrome or Chromium (Debian: apt-get install chromium; "
        "macOS: brew install --cask google-chrome), or name one with --chrome-binary."
    )


def _check_free(profile: Path) -> None:
    """Refuse a profile in use: a second Chrome would hand its command line to the first."""
    with suppress(OSError, ValueError):  # no lock, or its owner is dead
        host, _, pid = os.readlink(profile / "SingletonLock").rpartition("-")
        if host == socket.gethostname():
            os.kill(int(pid), 0)
            raise ToolError(
                f"Another Chrome (process {pid}) is using the profile {profile}. "
                "Close it, attach to it with --port, or choose another --user-data-dir."
            )


async def _keep_tail(stream: trio.abc.ReceiveStream, tail: bytearray) -> None:
    async for data in stream:
        tail[:] = (tail + data)[-STDERR_KEPT:]


async def _kill(process: trio.Process) -> None:
    with suppress(ProcessLookupError, PermissionError):  # macOS says the latter of a zombie
        os.killpg(process.pid, signal.SIGKILL)
    with trio.move_on_after(EXIT_SECONDS, shield=True):
        for pipe in (process.stdin, process.stdout, process.stderr):
            assert pipe
            await pipe.aclose()
        await process.wait()
