"""The stdio transport: how lines may arrive, and the end of stdin."""

from ... import jsonrpc
from .. import sections
from ..links.round_trip import RoundTrip, Violation
from ..links.stdio import StdioLink
from ..rules import RuleList
from ..subject import Probe, Subject

PROBES = RuleList[Probe]()

_LONG_LINE = 2 << 20  # Bytes.
_EXIT_TIME = 3  # Seconds.


@PROBES.must(sections.STDIO, "stdio")
async def line_in_pieces(server: Subject) -> None:
    """A line may arrive in pieces, which may split a character."""
    request = server.harmless(id="é")
    data = jsonrpc.dumps(request).replace(b"\\u00e9", b"\xc3\0\xa9")
    await server.finish(server.link.start(RoundTrip(data, request)))


@PROBES.should(sections.STDIO, "stdio")
async def long_line(server: Subject) -> None:
    """A line of 2 MiB gets a result or an error, and the server goes on."""
    trip = await server.provoke(server.harmless({"_meta": {"com.example/pad": "x" * _LONG_LINE}}))
    trip.expect(trip.response, "a line of 2 MiB got no response")


@PROBES.should(sections.SHUTDOWN, "stdio first")
async def exits_at_end_of_stdin(server: Subject) -> None:
    """A server exits promptly when its stdin closes."""
    link = server.link
    assert isinstance(link, StdioLink)
    link.close_stdin()
    await link.wait(lambda: link.ending, _EXIT_TIME)
    if not (link.has_exited or link.ending):
        raise Violation(f"the server still runs {_EXIT_TIME} s after its stdin closed")
