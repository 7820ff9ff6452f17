"""The tool that takes a picture of a page."""

import base64
from typing import Literal

import attrs
import trio

from ...declarations.content import Content, image, text
from ...declarations.schema import param
from ...handler import Call
from .. import screenshots
from ..files import PICTURE_FORMATS, OutputFile
from .common import TabArguments, as_json, browser_of, find_tab, require_write_scope


@attrs.frozen(kw_only=True)
class Clip:
    """An area of the page, in CSS pixels."""

    x: float = param(minimum=0)
    y: float = param(minimum=0)
    width: float = param(minimum=1)
    height: float = param(minimum=1)


@attrs.frozen(kw_only=True)
class ScreenshotArguments(TabArguments):
    """The arguments of `page_screenshot`."""

    path: str | None = param("Save to this file instead", default=None)
    fullPage: bool = False
    format: Literal["png", "webp", "jpeg"] | None = None
    quality: int = param(default=80, minimum=0, maximum=100)
    clip: Clip | None = None
    omitBackground: bool = False


async def page_screenshot(call: Call, args: ScreenshotArguments) -> str | list[Content]:
    """Take a picture of the viewport, the full page or a clip of it (png by default)."""
    file = None
    format: str = args.format or "png"
    if args.path:
        require_write_scope(call, "page_screenshot with a path")
        file = OutputFile.resolve(call, args.path, browser_of(call).settings.output_dir)
        format = args.format or PICTURE_FORMATS.get(file.path.suffix.lower(), "png")
    picture = await screenshots.take(
        find_tab(call, args.tabId, args.workspace),
        format=format,
        quality=args.quality,
        full_page=args.fullPage,
        clip=attrs.asdict(args.clip) if args.clip else None,
        transparent=args.omitBackground,
    )
    if not file:
        content = [image(picture.data, f"image/{format}")]
        if picture.cut_notice:
            content.append(text(picture.cut_notice))
        return content
    data = base64.b64decode(picture.data)
    await trio.to_thread.run_sync(file.write_picture, data)
    result = {
        "action": "page_screenshot",
        "path": str(file.path),
        "format": format,
        "sizeKB": round(len(data) / 1024),
        "dimensions": f"{picture.width}x{picture.height}",
        "message": picture.cut_notice or "Saved.",
    }
    return as_json(result)
