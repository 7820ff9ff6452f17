"""Shortening the list of tools, which a host puts in every prompt.

What a listing leaves out is still checked. An error names the limit or the type that was broken.
"""

from collections.abc import Collection

from ...jsonrpc import Json

UNLISTED_KEYWORDS = frozenset({
    "additionalProperties", "maxItems", "maxLength", "maxProperties", "maximum",
    "minItems", "minLength", "minimum", "pattern",
})  # fmt: skip


def shorten_listing(listing: Json, unlisted: Collection[str]) -> None:
    """Remove a tool's limits, its `unlisted` properties, and the annotation that is the default."""
    listing["inputSchema"] = _shortened(listing["inputSchema"], unlisted)
    if listing["annotations"] == {"readOnlyHint": False}:
        del listing["annotations"]


def _shortened(schema: Json, unlisted: Collection[str]) -> Json:
    short = {key: value for key, value in schema.items() if key not in UNLISTED_KEYWORDS}
    if "items" in short:
        short["items"] = _shortened(short["items"], unlisted)
    if "properties" in short:
        short["properties"] = {
            name: _shortened(field, unlisted)
            for name, field in short["properties"].items()
            if name not in unlisted
        }
    return short
