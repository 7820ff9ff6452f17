"""Between authors' Python and MCP's JSON: their functions' arguments, results and URI templates."""
