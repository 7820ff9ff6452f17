"""Reading a function's description, and those of its parameters, from its docstring."""

import re

_HEADINGS = ("args:", "arguments:", "parameters:")
_ENTRY = re.compile(r"(\w+)\s*(?:\(.*?\))?\s*:(.*)")


def split(docstring: str) -> tuple[str, dict[str, str]]:
    """Return the docstring without its `Args:` section, and that section's entries by name."""
    lines = docstring.splitlines()
    start = next((n for n, line in enumerate(lines) if line.strip().lower() in _HEADINGS), None)
    if start is None:
        return docstring, {}
    entries: dict[str, str] = {}
    name, entry_indent, end = "", None, start + 1
    for line in lines[start + 1 :]:
        if text := line.strip():
            entry_indent = _indent(line) if entry_indent is None else entry_indent
            entry = _ENTRY.fullmatch(text)
            # Entries may be level with the heading. The next heading has nothing after its colon.
            is_level = entry_indent <= _indent(lines[start])
            if _indent(line) > entry_indent and name:
                entries[name] = f"{entries[name]} {text}".strip()
            elif _indent(line) == entry_indent and entry and (entry[2] or not is_level):
                name = entry[1]
                entries[name] = entry[2].strip()
            else:
                break
        end += 1
    paragraphs = ("\n".join(lines[:start]).strip(), "\n".join(lines[end:]).strip())
    return "\n\n".join(filter(None, paragraphs)), entries


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
