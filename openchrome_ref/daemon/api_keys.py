"""The API key store: one JSON file of mode 0600, which holds hashes and never a key.

Writers take a lock and replace the file whole, so readers need no lock, and a writer that is
killed leaves the old file. A key has 190 random bits, so SHA-256 is hash enough.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import re
import secrets
import string
import time
from collections.abc import Iterator
from pathlib import Path

import attrs

from ..declarations import schema
from ..handler import SCOPES
from ..settings import UsageError

FORMAT = 1
KEY_SCOPES = (*SCOPES, "headless-only")  # OpenChrome's fourth scope grants nothing.
DEFAULT_PATH = "~/.openchrome/auth/api-keys.json"
_BASE62 = string.digits + string.ascii_uppercase + string.ascii_lowercase


def now() -> int:
    return int(time.time() * 1000)


def digest(credential: bytes) -> str:
    return hashlib.sha256(credential).hexdigest()


@attrs.define(kw_only=True)
class Key:
    """A stored key, under OpenChrome's field names. Times are milliseconds since the epoch."""

    keyId: str
    keyHash: str
    tenantId: str
    scopes: list[str]
    description: str = ""
    createdAt: int
    expiresAt: int | None = None
    revokedAt: int | None = None

    def live(self, at: int) -> bool:
        return self.revokedAt is None and (self.expiresAt is None or at < self.expiresAt)


@attrs.define
class _File:
    version: int
    keys: list[Key]


def mint(tenant: str, scopes: list[str], description: str, expires: int | None) -> tuple[str, Key]:
    """A new key, and the record to store for it."""
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", tenant):
        raise UsageError(
            f"tenant {tenant!r}: use up to 64 letters, digits, '.', '-' and '_', "
            "beginning with a letter or digit"
        )
    secret = f"oc_live_{tenant}_{''.join(secrets.choice(_BASE62) for _ in range(32))}"
    hashed = digest(secret.encode())
    number, digits = int(hashed, 16), ""
    while number:
        number, digit = divmod(number, 62)
        digits = _BASE62[digit] + digits
    return secret, Key(
        keyId=f"k_{digits[:10]}",
        keyHash=hashed,
        tenantId=tenant,
        scopes=scopes,
        description=description,
        createdAt=now(),
        expiresAt=expires,
    )


class Store:
    def __init__(self, path: str) -> None:
        self.path = Path(path).expanduser().absolute()

    def _beside(self, suffix: str) -> Path:
        return Path(f"{self.path.resolve()}.{suffix}")

    def read(self) -> list[Key]:
        """The keys. A file that is missing or empty has none; any other fault is a UsageError."""
        try:
            if not (data := self.path.read_bytes()):
                return []
            value = json.loads(data)
            if not isinstance(value, dict) or value.get("version") != FORMAT:
                raise ValueError(f"it is not a key store of format {FORMAT}")
            return list(schema.structure(value, _File).keys)
        except FileNotFoundError:
            return []
        except (OSError, ValueError, RecursionError) as error:
            raise UsageError(f"cannot read the key store {self.path}: {error}") from None

    @contextlib.contextmanager
    def edit(self) -> Iterator[list[Key]]:
        """The keys, to change in place. They are stored if the block ends without an error."""
        try:
            self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
            with open(self._beside("lock"), "wb", opener=_private) as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)
                keys = self.read()
                yield keys
                self._replace(keys)
        except OSError as error:
            raise UsageError(f"cannot write the key store {self.path}: {error}") from None

    def _replace(self, keys: list[Key]) -> None:
        draft = self._beside("new")
        draft.unlink(missing_ok=True)
        lines = ",\n".join(json.dumps(attrs.asdict(key, recurse=False)) for key in keys)
        with open(draft, "x", opener=_private) as file:
            file.write(f'{{"version": {FORMAT}, "keys": [\n{lines}\n]}}\n')
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.path.resolve())
        folder = os.open(draft.parent, os.O_RDONLY)
        os.fsync(folder)
        os.close(folder)

    # A key's last use is the time of an empty file, so that a daemon never writes the store.

    def note_uses(self, key_ids: set[str]) -> None:
        with contextlib.suppress(OSError):  # The store may be on a read-only mount.
            (folder := self._beside("used")).mkdir(0o700, exist_ok=True)
            for key_id in key_ids:
                (folder / key_id).touch(0o600)

    def last_uses(self) -> dict[str, int]:
        return {
            file.name: int(file.stat().st_mtime * 1000) for file in self._beside("used").glob("*")
        }


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
