"""The author's API for asyncio. Only `Toolset` and `asgi_app` are not also in `openchrome_ref`."""

from .. import (
    BlockingCall,
    Call,
    Content,
    Principal,
    ResourceContents,
    RpcError,
    Settings,
    ToolError,
    ToolResult,
    UsageError,
    audio,
    elicit,
    image,
    param,
    roots,
    run,
    sample,
    text,
)
from .asgi import asgi_app
from .guest import in_asyncio
from .serving import serve_asyncio
from .toolset import AsyncioToolset as Toolset

__all__ = [
    "BlockingCall",
    "Call",
    "Content",
    "Principal",
    "ResourceContents",
    "RpcError",
    "Settings",
    "ToolError",
    "ToolResult",
    "Toolset",
    "UsageError",
    "asgi_app",
    "audio",
    "elicit",
    "image",
    "in_asyncio",
    "param",
    "roots",
    "run",
    "sample",
    "serve_asyncio",
    "text",
]
