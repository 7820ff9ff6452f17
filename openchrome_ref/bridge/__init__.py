"""The handler that forwards calls to another MCP server."""
