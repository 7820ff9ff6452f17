"""The files that tools write: where a caller may put them, and what they may replace."""

import re
from pathlib import Path

import attrs

from ..handler import Call, ToolError
from .page_text import quoted

PICTURE_FORMATS = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".webp": "webp"}
_PICTURE_SIGNATURE = re.compile(rb"\x89PNG\r\n\x1a\n|\xff\xd8\xff|RIFF....WEBP|GIF8[79]a", re.S)


@attrs.frozen
class OutputFile:
    """A path that the caller may write to. Over HTTP, it lies in the folder of its tenant."""

    path: Path
    tenant_folder: Path | None

    @classmethod
    def resolve(cls, call: Call, name: str, output_dir: str) -> "OutputFile":
        try:
            if call.transport == "stdio":
                return cls(Path(name.strip()).expanduser().resolve(), None)
            folder = Path(output_dir, call.principal.tenant).expanduser().resolve()
            path = (folder / name.strip()).resolve()
        except (ValueError, RuntimeError, OSError):
            raise ToolError(f"{quoted(name)} is not a usable path.") from None
        if folder not in path.parents:
            raise ToolError("Over HTTP, path must be relative and stay inside --output-dir.")
        return cls(path, folder)

    def write_picture(self, data: bytes) -> None:
        """Write a new file, or replace a picture. This blocks, so call it in a thread."""
        try:
            if self.tenant_folder:  # The user of the tenants' Chromes must not enter it.
                self.tenant_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("wb" if self._is_picture() else "xb") as file:
                file.write(data)
        except FileExistsError as error:
            raise ToolError(
                f"Could not write {self.path}: {error.filename} exists and is not a picture."
            ) from None
        except OSError as error:
            raise ToolError(f"Could not write {self.path}: {error.strerror}") from None

    def _is_picture(self) -> bool:
        """An empty file counts if it is named like a picture, as `mktemp` can make one."""
        if not self.path.is_file():
            return False
        with self.path.open("rb") as file:
            start = file.read(12)
        if not start:
            return self.path.suffix.lower() in PICTURE_FORMATS
        return _PICTURE_SIGNATURE.match(start) is not None
