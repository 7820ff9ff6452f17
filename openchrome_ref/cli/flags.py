"""From flags and environment variables to the values of `setting` fields."""

import argparse
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

import attrs

from ..settings import Settings, UsageError, switch, whole

T = TypeVar("T")

# The switches of `serve` that have no field of their own.
_SHORTHANDS = {
    "--minimal": "Start legacy sessions with the first tier of tools, and expand_tools",
    "--all-tools": "Show every tool from the start (the default)",
    "--server-mode": "--auto-launch and --headless",
    "--auto-elect": "Accepted for OpenChrome's configs, and ignored",
    "--no-auto-elect": "Accepted for OpenChrome's configs, and ignored",
}


def argument_type(parse: Callable[[str], T]) -> Callable[[str], T]:
    """Wrap a parser for argparse, which would otherwise hide the text of its ValueError."""

    def convert(text: str) -> T:
        try:
            return parse(text.strip())
        except ValueError as error:
            raise argparse.ArgumentTypeError(error) from None

    return convert


def add_flags(parser: argparse.ArgumentParser, fields: Iterable["attrs.Attribute[Any]"]) -> None:
    """Give the parser the flags of these `setting` fields. Every flag may repeat."""
    for field in fields:
        if not (flags := field.metadata["flags"]):
            continue
        options: dict[str, Any] = {"action": "append", "metavar": field.name.split("_")[-1].upper()}
        if field.metadata["parse"] is switch:
            options = {"action": "append_const", "const": "1"}
        elif flags == ["--http"]:  # Its port is optional.
            options |= {"nargs": "?", "const": ""}
        variables = "".join(f" [{name}]" for name in field.metadata["variables"])
        help = field.metadata["help"] + variables
        parser.add_argument(*flags, dest=field.name, help=help, **options)


def read_values(
    kind: type, flags: argparse.Namespace, environ: Mapping[str, str]
) -> dict[str, Any]:
    """Return the values that were given for the `setting` fields of a class, by name."""
    values: dict[str, Any] = {}
    for field in attrs.fields(kind):
        for source, text in _given_texts(field, flags, environ):
            try:
                given = whole(0)(text) / 1000 if source.endswith("_MS") else text
                value = field.metadata["parse"](given)
            except ValueError as error:
                raise UsageError(f"{source}: {error}") from None
            if isinstance(value, tuple):
                value = values.get(field.name, ()) + value
            values[field.name] = value
    return values


def _given_texts(
    field: "attrs.Attribute[Any]", flags: argparse.Namespace, environ: Mapping[str, str]
) -> list[tuple[str, str]]:
    """Return each text that counts for a field, after the flag or variable that gave it."""
    from_flags = [
        (field.metadata["flags"][-1], text.strip())
        for text in getattr(flags, field.name, None) or ()
        if text.strip()
    ]
    if from_flags and not field.metadata["merged"]:
        return from_flags
    for name in field.metadata["variables"]:
        if text := environ.get(name, "").strip():
            return [*from_flags, (name, text)]
    return from_flags


def add_serve_flags(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, attrs.fields(Settings))
    for flag, help in _SHORTHANDS.items():
        parser.add_argument(flag, action="store_true", help=help)


def load_settings(flags: argparse.Namespace, environ: Mapping[str, str]) -> Settings:
    values = read_values(Settings, flags, environ)
    if flags.port:  # `--http` was given, with or without a port.
        values.setdefault("transport", "http")
    if flags.minimal or flags.all_tools:
        values["tool_tier"] = 3 if flags.all_tools else 1
    if flags.server_mode:
        values |= {"auto_launch": True, "headless": True}
    return Settings(**values)
