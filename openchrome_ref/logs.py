"""The log on stderr, and the secrets that are kept out of it."""

import logging
import os
import re
import sys
import traceback

from .jsonrpc import dumps

log = logging.getLogger("openchrome")

_KEY = r"oc_live_[\w.-]{1,64}_[A-Za-z0-9]{32}"
_SHORTEST_SECRET = 8  # Hiding a shorter one would garble ordinary words, and so give it away.
_secrets: set[str] = set()
_hidden = re.compile(_KEY)


def hide(*secrets: str | None) -> None:
    """Keep these out of the log and the trace, as API keys always are."""
    global _hidden
    for secret in secrets:
        if secret and len(secret) >= _SHORTEST_SECRET:
            _secrets.update({secret, dumps(secret)[1:-1].decode()})
    _hidden = re.compile("|".join([_KEY, *map(re.escape, sorted(_secrets, key=len, reverse=True))]))


def redact(text: str) -> str:
    return _hidden.sub("[hidden]", text)


def describe(error: BaseException) -> str:
    """A bug in one line: what was raised, and where."""
    frames = traceback.extract_tb(error.__traceback__)[-1:]
    place = [f" at {os.path.basename(frame.filename)}:{frame.lineno}" for frame in frames]
    return redact(f"{type(error).__name__}: {error}")[:1000] + "".join(place)


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        text = record.getMessage()
        if record.exc_info and record.exc_info[1]:
            text += f": {describe(record.exc_info[1])}"
        text = redact(text)[:4000]
        return "[openchrome] " + "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def log_to_stderr() -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_OneLine())
    log.handlers = [handler]
    log.setLevel(logging.INFO)
    log.propagate = False
