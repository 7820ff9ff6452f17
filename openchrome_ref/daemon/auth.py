"""Credential to principal: the shared token, and the live keys of a store that may change.

A credential is looked up by its hash, so the time that takes says nothing about any secret.
"""

import functools
import math
import os
from collections.abc import Callable

import trio

from ..handler import OPERATOR, SCOPES, Principal
from ..logs import log
from ..settings import Settings, UsageError
from . import api_keys

# Takes the keys that stopped working, and the tenants that have no key left.
OnRevoked = Callable[[set[Principal], set[str]], None]

POLL = 0.25  # Seconds between looks at the store.
USE_PRECISION = 60  # Seconds between two notes that a key was used.


def _principal(key: api_keys.Key) -> Principal:
    rank = max((SCOPES.index(scope) for scope in key.scopes if scope in SCOPES), default=-1)
    return Principal(key.keyId, key.tenantId, frozenset(SCOPES[: rank + 1]))


@functools.lru_cache(256)
def _bearer_hash(authorization: str) -> str:
    scheme, _, credential = authorization.partition(" ")
    return (
        api_keys.digest(credential.strip().encode("latin-1")) if scheme.lower() == "bearer" else ""
    )


class Authenticator:
    def __init__(self, settings: Settings) -> None:
        token, path = settings.auth_token, settings.api_keys_path
        self.open = not (token or path)
        self._shared = {api_keys.digest(os.fsencode(token)): OPERATOR} if token else {}
        self._principals = self._shared
        self._store = api_keys.Store(path) if path else None
        self._stamp: object = ()
        self._next_expiry = math.inf
        self._used: set[str] = set()

    def principal(self, authorization: str) -> Principal | None:
        if self.open:
            return OPERATOR
        principal = self._principals.get(_bearer_hash(authorization))
        if principal:
            self._used.add(principal.id)
        return principal

    async def watch(self, on_revoked: OnRevoked, *, task_status: trio.TaskStatus[None]) -> None:
        """Follow the store, and give the ids of the keys that stop working."""
        if not (store := self._store):
            return task_status.started()
        await self._follow(store, on_revoked, fatal=not self._shared)
        task_status.started()
        while True:
            noted = {OPERATOR.id}
            for _ in range(int(USE_PRECISION / POLL)):
                await trio.sleep(POLL)
                await self._follow(store, on_revoked)
                fresh, self._used = self._used - noted, set()
                if fresh:
                    noted |= fresh
                    await trio.to_thread.run_sync(store.note_uses, fresh)

    async def _follow(
        self, store: api_keys.Store, on_revoked: OnRevoked, fatal: bool = False
    ) -> None:
        try:
            status = store.path.stat()
            stamp: object = (status.st_ino, status.st_size, status.st_ctime_ns)
        except OSError as error:
            stamp = error.errno
        if stamp == self._stamp and api_keys.now() < self._next_expiry:
            return
        self._stamp = stamp
        try:
            live, self._next_expiry = await trio.to_thread.run_sync(_live_keys, store)
        except UsageError as error:
            if fatal:
                raise
            log.error("%s; no API key is admitted", error)
            live, self._next_expiry = {}, math.inf
        before, self._principals = self._principals, live | self._shared
        revoked = set(before.values()) - set(self._principals.values())
        tenants = {each.tenant for each in revoked} - {each.tenant for each in live.values()}
        on_revoked(revoked, tenants)


def _live_keys(store: api_keys.Store) -> tuple[dict[str, Principal], float]:
    """Each live key's principal by its hash, and when the first of them expires."""
    live = [key for key in store.read() if key.live(api_keys.now())]
    expiry = min((key.expiresAt or math.inf for key in live), default=math.inf)
    return {key.keyHash: _principal(key) for key in live}, expiry
