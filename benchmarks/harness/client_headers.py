"""The headers of the official clients' POSTs, in their order and with their spelling.

They are those of the TypeScript client 2.6 on Node 22 and of the Python client 2.4, with the
`traceparent` that OpenTelemetry's instrumentation adds. None stands for the request's own value.
"""

from collections.abc import Mapping

HeaderLayout = Mapping[str, str | None]

TYPESCRIPT_CLIENT: HeaderLayout = {
    "host": None,
    "connection": "keep-alive",
    "Authorization": None,
    "mcp-session-id": None,
    "mcp-protocol-version": None,
    "mcp-method": None,
    "mcp-name": None,
    "content-type": None,
    "accept": None,
    "accept-language": "*",
    "sec-fetch-mode": "cors",
    "user-agent": "node",
    "accept-encoding": "gzip, deflate",
    "traceparent": None,
    "content-length": None,
}
PYTHON_CLIENT: HeaderLayout = {
    "Host": None,
    "Accept-Encoding": "gzip, deflate",
    "Connection": "keep-alive",
    "User-Agent": "python-httpx2/2.18.4",
    "Authorization": None,
    "accept": None,
    "content-type": None,
    "mcp-session-id": None,
    "mcp-protocol-version": None,
    "mcp-method": None,
    "mcp-name": None,
    "traceparent": None,
    "Content-Length": None,
}


def arrange(layout: HeaderLayout, headers: Mapping[str, str]) -> dict[str, str]:
    """Lay out a request's headers. Any that the layout lacks, as from --header, come first."""
    remaining = {name.lower(): value for name, value in headers.items()}
    arranged = {name: remaining.pop(name.lower(), usual) for name, usual in layout.items()}
    return remaining | {name: value for name, value in arranged.items() if value is not None}
