"""Credential to principal: the shared token, and the live keys of a store that may change.

A credential is looked up by its hash, so the time that takes says nothing about any secret.
"""

import math
import os
from collections.abc import Callable

import trio

from . import keys
from .call import OPERATOR, SCOPES, Principal
from .config import Settings, UsageError
from .logs import log

POLL = 0.25  # Seconds between looks at the store.
USE_PRECISION = 60  # Seconds between two notes that a key was used.


def _principal(key: keys.Key) -> Principal:
    rank = max((SCOPES.index(scope) for scope in key.scopes if scope in SCOPES), default=-1)
    return Principal(key.keyId, key.tenantId, frozenset(SCOPES[: rank + 1]))


class Authenticator:
    def __init__(self, settings: Settings) -> None:
        token, path = settings.auth_token, settings.api_keys_path
        self.open = not (token or path)
        self._shared = {keys.digest(os.fsencode(token)): OPERATOR} if token else {}
        self._principals = self._shared
        self._store = keys.Store(path) if path else None
        self._keys: list[keys.Key] = []
        self._stamp: object = ()
        self._next_expiry = math.inf
        self._used: dict[str, None] = {}

    def principal(self, authorization: str) -> Principal | None:
        if self.open:
            return OPERATOR
        scheme, _, credential = authorization.partition(" ")
        if scheme.lower() != "bearer":
            return None
        principal = self._principals.get(keys.digest(credential.strip().encode("latin-1")))
        if principal and principal.id not in self._used:
            self._used[principal.id] = None
            if self._store and not principal.operator:
                self._store.note_use(principal.id)
        return principal

    async def watch(
        self, on_revoked: Callable[[set[Principal]], None], *, task_status: trio.TaskStatus[None]
    ) -> None:
        """Follow the store, and say which principals lose their key."""
        if self._store and (error := await self._reload(self._store)):
            if not self._shared:
                raise error
            log.error("%s; no API key is admitted", error)
        self._admit()
        task_status.started()
        while self._store:
            for _ in range(int(USE_PRECISION / POLL)):
                await trio.sleep(POLL)
                before = self._keys
                if error := await self._reload(self._store):
                    log.error("%s; no API key is admitted", error)
                if self._keys is not before or keys.now() >= self._next_expiry:
                    on_revoked(self._admit())
            self._used.clear()

    async def _reload(self, store: keys.Store) -> UsageError | None:
        try:
            status = store.path.stat()
            stamp: object = (status.st_ino, status.st_size, status.st_ctime_ns)
        except OSError as error:
            stamp = error.errno
        if stamp != self._stamp:
            self._stamp = stamp
            try:
                self._keys = await trio.to_thread.run_sync(store.read)
            except UsageError as error:
                self._keys = []
                return error
        return None

    def _admit(self) -> set[Principal]:
        now = keys.now()
        live = [key for key in self._keys if key.live(now)]
        before = set(self._principals.values())
        self._principals = {key.keyHash: _principal(key) for key in live} | self._shared
        self._next_expiry = min((key.expiresAt or math.inf for key in live), default=math.inf)
        return before - set(self._principals.values())
