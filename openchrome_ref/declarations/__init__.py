"""Between authors' Python and MCP's JSON. `toolset` declares with these files.

A function's annotations become a JSON Schema (`signatures`, `schema`). A call's arguments are
checked against that very schema (`validation`), and only then become Python values (`conversion`).
What the function returns becomes JSON (`serialization`) and then a result (`results`).
"""
