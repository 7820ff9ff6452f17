"""The requests of a tab's pages, and how each one ended. No I/O."""

from collections import deque
from collections.abc import Callable

from ..jsonrpc import Json
from .cdp import CdpSession
from .urls import shown_url

DEFAULT_REQUESTS = 500
MAX_UNFINISHED = 1000
MAX_FAILURES = 20  # Of one action.
MAX_HEADERS = 8000  # Characters kept of one request's headers, and of its response's.


class LoggedRequest:
    """One request. Each redirect begins another. Its headers may hold credentials."""

    def __init__(self, session: CdpSession, event: Json, action: int) -> None:
        request = event["request"]
        self.session = session  # Chrome keeps the bodies there.
        self.id: str = event["requestId"]
        self.action = action  # The number of the last action that began before it.
        self.frame: str | None = event.get("frameId")
        self.url = shown_url(request["url"])
        self.method: str = request["method"][:50]
        self.type: str = event.get("type", "Other")  # Such as "Document", "Fetch" or "XHR".
        self.timestamp = round(event["wallTime"] * 1000)
        self.request_headers = _bounded(request["headers"])
        self.has_request_body: bool = request.get("hasPostData", False)
        self.status: int | None = None
        self.mime_type: str | None = None
        self.response_headers: dict[str, str] = {}
        self.error: str | None = None  # Such as "net::ERR_CONNECTION_REFUSED".
        self.canceled = False  # The page, or a navigation, gave it up.
        self.redirected = False
        self.size: int | None = None  # Bytes received.
        self.milliseconds: int | None = None  # None until it has ended.
        self._started: float = event["timestamp"]

    @property
    def failed(self) -> bool:
        return (self.status or 0) >= 400 or (self.error is not None and not self.canceled)

    def on_response(self, response: Json) -> None:
        self.status = response["status"]
        self.mime_type = response["mimeType"][:200]
        self.response_headers = _bounded(response["headers"])

    def on_redirect(self, event: Json) -> None:
        self.redirected = True
        self.on_response(event["redirectResponse"])
        self.on_end(event)

    def on_end(self, event: Json) -> None:
        self.milliseconds = round((event["timestamp"] - self._started) * 1000)
        if "encodedDataLength" in event:
            self.size = round(event["encodedDataLength"])
        if "errorText" in event:
            self.canceled = event.get("canceled", False)
            self.error = event["errorText"]
            if cors := event.get("corsErrorStatus"):
                self.error = f"blocked by CORS: {cors['corsError']}"
            elif event.get("blockedReason", "other") != "other":
                self.error = f"blocked: {event['blockedReason']}"


class NetworkLog:
    """The latest requests of one tab. It records from the tab's start, unless it is stopped."""

    def __init__(self) -> None:
        self.requests: deque[LoggedRequest] = deque(maxlen=DEFAULT_REQUESTS)
        self.dropped = 0  # Requests that made room for later ones.
        self.recording = True
        # The failed requests that began since the last action did, even if the log is stopped.
        self.failures: list[LoggedRequest] = []
        self._is_wanted: Callable[[LoggedRequest], bool] = lambda _: True
        self._unfinished: dict[str, LoggedRequest] = {}
        self._action = 0

    def begin_action(self) -> None:
        self._action += 1
        self.failures.clear()

    def start(self, is_wanted: Callable[[LoggedRequest], bool], most: int) -> None:
        """Keep the latest `most` requests that are wanted."""
        self.recording, self._is_wanted = True, is_wanted
        wanted = list(filter(is_wanted, self.requests))
        self.requests = deque(wanted, maxlen=most)
        self.dropped += len(wanted) - len(self.requests)

    def stop(self) -> None:
        self.recording = False

    def clear(self) -> None:
        self.requests.clear()
        self.dropped = 0

    def on_event(self, session: CdpSession, method: str, event: Json) -> None:
        match method:
            case "Network.requestWillBeSent":
                self._on_request(session, event)
            case "Network.responseReceived":
                if request := self._unfinished.get(event["requestId"]):
                    request.on_response(event["response"])
                    self._note_if_failed(request)
            case "Network.loadingFinished" | "Network.loadingFailed":
                if request := self._unfinished.pop(event["requestId"], None):
                    request.on_end(event)
                    self._note_if_failed(request)

    def _on_request(self, session: CdpSession, event: Json) -> None:
        earlier = self._unfinished.pop(event["requestId"], None)
        if earlier and "redirectResponse" in event:
            earlier.on_redirect(event)
        if event["request"]["url"].startswith(("data:", "blob:")):
            return
        request = LoggedRequest(session, event, earlier.action if earlier else self._action)
        self._unfinished[request.id] = request
        if len(self._unfinished) > MAX_UNFINISHED:
            del self._unfinished[next(iter(self._unfinished))]
        if self.recording and self._is_wanted(request):
            self.dropped += len(self.requests) == self.requests.maxlen
            self.requests.append(request)

    def _note_if_failed(self, request: LoggedRequest) -> None:
        is_new = request.action == self._action and request not in self.failures
        if request.failed and is_new and len(self.failures) < MAX_FAILURES:
            self.failures.append(request)


def _bounded(headers: dict[str, str]) -> dict[str, str]:
    """Return the headers that fit. A value is kept whole or not at all."""
    kept, room = {}, MAX_HEADERS
    for name, value in headers.items():
        if (size := len(name) + len(value)) <= room:
            kept[name] = value
            room -= size
    return kept
