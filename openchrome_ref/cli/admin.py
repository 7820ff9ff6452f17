"""The commands that serve nothing: `admin keys` and `transports`."""

import argparse
import datetime
import json
import math
import os
import sys
from collections.abc import Callable
from typing import TypeVar

import attrs

from .. import lifecycle
from .. import settings as config
from ..daemon import api_keys
from ..settings import UsageError

T = TypeVar("T")


def _checked(parse: Callable[[str], T]) -> Callable[[str], T]:
    """Make argparse show what a parser says is wrong."""

    def checked(text: str) -> T:
        try:
            return parse(text.strip())
        except ValueError as error:
            raise argparse.ArgumentTypeError(error) from None

    return checked


def _scopes(text: str) -> list[str]:
    return list(map(config.choice(*api_keys.KEY_SCOPES), text.split(",")))


def _days(text: str) -> float:
    if not 0 < (days := float(text)) <= 36500:
        raise ValueError("give a number of days above 0, and at most 36500")
    return days


def add_key_commands(parser: argparse.ArgumentParser) -> None:
    about = f"The store is at $OPENCHROME_API_KEYS_PATH, or else {api_keys.DEFAULT_PATH}."
    group = parser.add_subparsers(required=True).add_parser("keys", help="API keys", epilog=about)
    commands = group.add_subparsers(required=True)
    create = commands.add_parser("create", help="Make a key, and print it on stdout")
    create.add_argument("--tenant", required=True, type=str.strip)
    scopes = ", ".join(api_keys.KEY_SCOPES)
    create.add_argument(
        "--scope", required=True, action="extend", type=_checked(_scopes), help=scopes
    )
    create.add_argument("--description", default="")
    create.add_argument("--expires-in", type=_checked(_days), metavar="DAYS")
    show = commands.add_parser("list", help="Show the keys")
    show.add_argument("--tenant", type=str.strip)
    show.add_argument("--json", action="store_true")
    revoke = commands.add_parser("revoke", help="End a key")
    rotate = commands.add_parser("rotate", help="End a key, and print a new one like it")
    for command in (revoke, rotate):
        command.add_argument("key_id", type=str.strip, metavar="KEYID")
    for command, run in {create: _create, show: _list, revoke: _revoke, rotate: _rotate}.items():
        command.set_defaults(run=run)


def _store() -> api_keys.Store:
    return api_keys.Store(
        os.environ.get("OPENCHROME_API_KEYS_PATH", "").strip() or api_keys.DEFAULT_PATH
    )


def _date(milliseconds: int | None) -> str:
    if milliseconds is None:
        return "never"
    return (
        f"{datetime.datetime.fromtimestamp(milliseconds / 1000, datetime.UTC):%Y-%m-%dT%H:%M:%SZ}"
    )


def _issue(secret: str, key: api_keys.Key, **ids: str) -> None:
    facts = ids | {"tenant": key.tenantId, "scopes": ", ".join(key.scopes)}
    facts |= {"expires": _date(key.expiresAt), "store": f"OPENCHROME_API_KEYS_PATH={_store().path}"}
    print(*(f"{name}: {value}" for name, value in facts.items()), sep="\n", file=sys.stderr)
    print(secret)


def _create(flags: argparse.Namespace) -> None:
    expires = flags.expires_in and api_keys.now() + math.ceil(flags.expires_in * 86_400_000)
    scopes = list(dict.fromkeys(flags.scope))
    secret, key = api_keys.mint(flags.tenant, scopes, flags.description, expires)
    with _store().edit() as stored:
        stored.append(key)
    _issue(secret, key, keyId=key.keyId)


def _find(stored: list[api_keys.Key], key_id: str) -> api_keys.Key:
    for key in stored:
        if key.keyId == key_id:
            return key
    raise UsageError(f"no key in {_store().path} has the id {key_id!r}")


def _revoke(flags: argparse.Namespace) -> None:
    with _store().edit() as stored:
        key = _find(stored, flags.key_id)
        key.revokedAt = key.revokedAt or api_keys.now()
    print(f"Revoked {key.keyId}.", file=sys.stderr)


def _rotate(flags: argparse.Namespace) -> None:
    with _store().edit() as stored:
        old = _find(stored, flags.key_id)
        if not old.live(api_keys.now()):
            raise UsageError(f"{old.keyId} is revoked or expired: create a new key")
        secret, new = api_keys.mint(old.tenantId, old.scopes, old.description, old.expiresAt)
        old.revokedAt = api_keys.now()
        stored.append(new)
    _issue(secret, new, oldKeyId=old.keyId, newKeyId=new.keyId)


def _list(flags: argparse.Namespace) -> None:
    found = [key for key in _store().read() if flags.tenant in (None, key.tenantId)]
    used = _store().last_uses()
    if flags.json:
        print(
            json.dumps([attrs.asdict(key) | {"lastUsedAt": used.get(key.keyId)} for key in found])
        )
        return
    rows = [("keyId", "tenant", "scopes", "status", "expires", "last used", "description")]
    for key in found:
        status = "active" if key.live(api_keys.now()) else "revoked" if key.revokedAt else "expired"
        times = _date(key.expiresAt), _date(used.get(key.keyId))
        about = repr(key.description)[1:-1]
        rows.append((key.keyId, key.tenantId, ",".join(key.scopes), status, *times, about))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip(), file=sys.stderr)


def add_transport_commands(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true")
    parser.set_defaults(run=_show_transports)
    plan = parser.add_subparsers().add_parser("deprecate", help="Print the plan; change nothing")
    plan.add_argument("transport", type=_checked(config.choice(*lifecycle.TRANSPORTS)))
    plan.add_argument("--version", required=True, type=_checked(lifecycle.Version.parse))
    plan.add_argument("--date", required=True, type=_checked(datetime.date.fromisoformat))
    plan.set_defaults(run=_plan)


def _show_transports(flags: argparse.Namespace) -> None:
    rows = [transport.to_json() for transport in lifecycle.TRANSPORTS.values()]
    print(json.dumps(rows, indent=2) if flags.json else lifecycle.table())


def _plan(flags: argparse.Namespace) -> None:
    try:
        print(lifecycle.plan(flags.transport, lifecycle.Deprecation(flags.version, flags.date)))
    except ValueError as error:
        raise UsageError(error) from None
