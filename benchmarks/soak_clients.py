"""The soak's clients. Each function is one visit, and raises `Failed` on a wrong answer."""

import contextlib
import json
import random
import socket
import struct
from collections.abc import Callable

from . import listeners, messages
from .bench import Failed
from .clients import HttpClient
from .messages import KIB, MIB

# Takes a connection that its client has stopped using, and leaves it open or drops it.
Abandon = Callable[[socket.socket], None]


def vanish(connection: socket.socket) -> None:
    """Close, half of the time with a reset."""
    linger = struct.pack("ii", random.getrandbits(1), 0)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
    connection.close()


def calls(client: HttpClient) -> None:
    """Every client counts its ids from 1, so a crossed reply shows in the text."""
    for _ in range(50):
        client.echo(messages.random_text(random.choice([32, 32, 32, 500, 4 * KIB, 128 * KIB])))
    client.call("tools/call", messages.tool("sleep", seconds=random.random() / 100))


def pipelined_calls(client: HttpClient) -> None:
    texts = [messages.random_text(32) for _ in range(20)]
    requests = [client.request("tools/call", messages.tool("echo", text=text)) for text in texts]
    client.socket.sendall(b"".join(map(client.post, requests)))
    for request, text in zip(requests, texts, strict=True):
        messages.check_text(messages.result_of(client.receive(), request["id"]), text)


def listening(client: HttpClient) -> None:
    listener = listeners.open_stream(client)
    with listener.socket:
        client.call("tools/call", messages.tool("broadcast", count=5))
        while listener.delivered < 5:
            listener.read()
            listener.check()


def malformed_json(client: HttpClient) -> None:
    """An error, after which the same connection still serves."""
    body = random.choice([b"{oops", b"", b"\xff\xfe", b"[" * 100_000, b'{"id":NaN}', b"7"])
    client.socket.sendall(client.post(_echo(client), body))
    status, reply = client.response()
    if status != 400 or json.loads(reply)["error"]["code"] not in (-32700, -32600):
        raise Failed(f"{body[:20]!r} got {status} {reply[:200]!r}")
    client.echo("still here")


def refused_requests(client: HttpClient) -> None:
    request = _echo(client)
    head = client.head("POST", request)
    status, data = random.choice(
        [
            (400, b"not HTTP at all\r\n\r\n"),
            (400, head + b"Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"),
            (401, client.post(request).replace(b"Bearer ", b"Bearer x")),
            (413, client.post(request, b" " * 11 * MIB)),
            (431, head + b"Padding: " + b"x" * MIB + b"\r\n\r\n"),
        ]
    )
    with client.connect() as connection:
        with contextlib.suppress(ConnectionError):  # the refusal may come before the end
            connection.sendall(data)
        if not (answer := connection.recv(1024)).startswith(b"HTTP/1.1 %d" % status):
            raise Failed(f"expected status {status}, got {answer[:200]!r}")


def stop_in_head(client: HttpClient, abandon: Abandon) -> None:
    head = client.head("POST", _echo(client))
    _send_and(abandon, client, head[: random.randrange(len(head))])


def stop_in_body(client: HttpClient, abandon: Abandon) -> None:
    _send_and(abandon, client, client.post(_echo(client))[: -random.randint(1, 4 * KIB)])


def stop_in_call(client: HttpClient, abandon: Abandon) -> None:
    request = client.request("tools/call", messages.tool("sleep", seconds=1.5))
    _send_and(abandon, client, client.post(request))


def stop_in_reply(client: HttpClient, abandon: Abandon) -> None:
    _send_and(abandon, client, client.post(_echo(client, 128 * KIB)))


def stop_in_stream(client: HttpClient, abandon: Abandon) -> None:
    listener = listeners.open_stream(client, *listeners.TINY_BUFFERS)
    client.call("tools/call", messages.tool("broadcast", count=500))
    abandon(listener.socket)


def _echo(client: HttpClient, size: int = 4 * KIB) -> messages.Json:
    return client.request("tools/call", messages.tool("echo", text=messages.random_text(size)))


def _send_and(abandon: Abandon, client: HttpClient, data: bytes) -> None:
    connection = client.connect(*listeners.TINY_BUFFERS)
    connection.sendall(data)
    abandon(connection)


WHOLE_VISITS = [calls, calls, calls, pipelined_calls, listening, malformed_json, refused_requests]
BROKEN_VISITS = [stop_in_head, stop_in_body, stop_in_call, stop_in_reply, stop_in_stream]
