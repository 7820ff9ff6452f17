"""From flags and environment variables to the values of `setting` fields."""

import argparse
from collections.abc import Iterable, Mapping
from typing import Any

import attrs

from ..settings import Settings, UsageError, switch, whole


def add_flags(parser: argparse.ArgumentParser, fields: Iterable["attrs.Attribute[Any]"]) -> None:
    """Give the parser the flags of these `setting` fields. Every flag may repeat."""
    for field in fields:
        about = field.metadata
        options: dict[str, Any] = {"action": "append", "metavar": field.name.split("_")[-1].upper()}
        if about["parse"] is switch:
            options = {"action": "append_const", "const": "1"}
        elif about["flags"] == ["--http"]:
            options |= {"nargs": "?", "const": ""}
        if about["flags"]:
            help = " ".join([about["help"], *(f"[{name}]" for name in about["variables"])])
            parser.add_argument(*about["flags"], dest=field.name, help=help, **options)


def read_values(
    kind: type, flags: argparse.Namespace, environ: Mapping[str, str]
) -> dict[str, Any]:
    """The values given for the `setting` fields of a class. A flag beats a variable."""
    values: dict[str, Any] = {}
    for field in attrs.fields(kind):
        about = field.metadata
        texts = [text.strip() for text in getattr(flags, field.name, None) or ()]
        given = [(about["flags"][-1], text) for text in texts if text]
        variables = [(name, environ.get(name, "").strip()) for name in about["variables"]]
        for source, text in given or [pair for pair in variables if pair[1]][:1]:
            try:
                value = whole(0)(text) / 1000 if source.endswith("_MS") else about["parse"](text)
            except ValueError as error:
                raise UsageError(f"{source}: {error}") from None
            if isinstance(value, tuple):
                value = values.get(field.name, ()) + value
            values[field.name] = value
    return values


def add_serve_flags(parser: argparse.ArgumentParser) -> None:
    add_flags(parser, attrs.fields(Settings))
    for flag, help in {
        "--minimal": "Start legacy sessions with the first tier of tools, and expand_tools",
        "--all-tools": "Show every tool from the start (the default)",
        "--server-mode": "--auto-launch and --headless",
        "--auto-elect": "Accepted for OpenChrome's configs; each server has its own Chrome",
        "--no-auto-elect": "Accepted likewise",
    }.items():
        parser.add_argument(flag, action="store_true", help=help)


def load_settings(flags: argparse.Namespace, environ: Mapping[str, str]) -> Settings:
    values = read_values(Settings, flags, environ)
    if flags.port:
        values.setdefault("transport", "http")
    if flags.minimal or flags.all_tools:
        values["tool_tier"] = 3 if flags.all_tools else 1
    if flags.server_mode:
        values |= {"auto_launch": True, "headless": True}
    return Settings(**values)
