"""The handler that forwards calls to another MCP server.

A host is a client of the bridge, and the upstream is the server behind it. Each side speaks its
own revision. Start with `handler`, and then read `forwarding`.
"""
