"""A client of another MCP server, the upstream, in any revision and on any transport.

`api` has the public `Client`. `target` names the upstream. A `Connector` reaches it through
`negotiate`, and gives a `ClientConnection`. The connection sends requests on a `ClientTransport`,
and `routing` finds the caller of each message that comes back.
"""
