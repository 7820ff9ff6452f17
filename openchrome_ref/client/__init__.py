"""A client of another MCP server, in any revision and on any transport."""
