"""Dropping the optional fields that an upstream sent as null. No I/O.

The schema allows no null there. Some official clients accept one, and others refuse the whole
message. Unknown fields and a tool's own data keep their nulls.
"""

from ..jsonrpc import Json

# The fields that hold further objects of the protocol, or lists of them.
_STRUCTURES = {
    *("tools", "prompts", "resources", "resourceTemplates", "arguments", "annotations", "icons"),
    *("content", "contents", "resource", "messages", "completion", "capabilities"),
}
_OPTIONAL = _STRUCTURES | {
    # Of results:
    *("_meta", "nextCursor", "isError", "total", "hasMore", "instructions"),
    *("resultType", "cacheScope", "requestState", "inputRequests"),
    # Of listed items and content blocks:
    *("title", "description", "outputSchema", "execution", "mimeType", "size", "required"),
    *("text", "blob", "sizes", "theme", "websiteUrl", "audience", "priority", "lastModified"),
    *("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"),
    # Of capabilities:
    *("experimental", "extensions", "logging", "completions", "tasks", "listChanged", "subscribe"),
    # Of notifications and input requests:
    *("message", "logger", "mode", "systemPrompt", "includeContext", "temperature"),
    *("stopSequences", "metadata", "modelPreferences", "toolChoice"),
}


def without_nulls(value: Json) -> Json:
    if None in value.values():
        value = {k: v for k, v in value.items() if v is not None or k not in _OPTIONAL}
    for name in _STRUCTURES.intersection(value):
        if type(inner := value[name]) is dict:
            value[name] = without_nulls(inner)
        elif type(inner) is list:
            value[name] = [without_nulls(item) if type(item) is dict else item for item in inner]
    return value
