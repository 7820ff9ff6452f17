"""Reading the Bearer challenge in a `WWW-Authenticate` header (RFC 9110, 11.6.1; RFC 6750, 3)."""

import re
from typing import Self

import attrs

# A scheme is a word alone. A parameter has a value, which some servers leave unquoted.
_ITEM = re.compile(
    r"""(?P<name>[^\s,="]++)
        (?:\s*+=\s*+(?:"(?P<quoted>(?:[^"\\]|\\.)*+)"|(?P<plain>[^\s,]*+)))?""",
    re.VERBOSE,
)


@attrs.frozen
class BearerChallenge:
    """What a server says about the token that it wants."""

    error: str | None = None
    scopes: tuple[str, ...] = ()
    resource_metadata: str | None = None

    @property
    def wants_scope(self) -> bool:
        return self.error == "insufficient_scope"

    @classmethod
    def parse(cls, header: str) -> Self:
        """Other schemes' challenges are ignored."""
        scheme, parameters = "", dict[str, str]()
        for item in _ITEM.finditer(header):
            name, quoted, plain = item["name"].lower(), item["quoted"], item["plain"]
            if quoted is None and plain is None:
                scheme = name
            elif scheme == "bearer":
                parameters.setdefault(name, plain or re.sub(r"\\(.)", r"\1", quoted or ""))
        scopes = tuple(parameters.get("scope", "").split())
        return cls(parameters.get("error"), scopes, parameters.get("resource_metadata"))
