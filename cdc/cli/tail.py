import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from cdc.cli.options import config_option, current_settings, parsed_position
from cdc.cli.terminal import printable
from cdc.errors import ConfigError, UsageError

if TYPE_CHECKING:
    from cdc.config.declarations import ListenerSpec
    from cdc.config.settings import Settings

_COLOURS = {"insert": "green", "update": "yellow", "delete": "red", "truncate": "red"}
_VALUE_WIDTH = 60


@click.command("tail")
@click.option(
    "--table",
    "tables",
    multiple=True,
    metavar="DB.TABLE",
    help="Repeatable; * is a wildcard. Default: the listeners' tables.",
)
@click.option("--from-position", metavar="FILE:POS", help="Default: the binlog's end.")
@click.option(
    "--follow/--no-follow", default=True, help="With --no-follow, exit at the binlog's present end."
)
@click.option("--json", "as_json", is_flag=True, help="Print JSON lines on a terminal too.")
@click.option("--show-withheld", is_flag=True, help="Also print the columns that listeners withhold.")
@config_option
def command(
    tables: tuple[str, ...], from_position: str | None, follow: bool, as_json: bool, show_withheld: bool
) -> None:
    """Print changes as they commit. Needs only MySQL.

    A terminal gets a short line for each change; a pipe or a file gets JSON lines.

    \b
    Examples:
      cdc tail --table 'shop.*'
      cdc tail --from-position binlog.000042:1290 --no-follow | jq .after
    """
    from cdc.capture.tail import tail
    from cdc.config.declarations import TablePattern
    from cdc.listeners.planned import planned
    from cdc.load import load_pipeline
    from cdc.mysql.database import Database

    start = parsed_position(from_position) if from_position else None
    try:
        patterns = [TablePattern.parse(table) for table in tables]
    except ValueError as error:
        raise UsageError(f"--table {error}.") from None
    settings = current_settings()
    if patterns:
        listeners = [] if show_withheld else _listeners_if_any(settings)
    else:
        with Database(settings.mysql) as database:
            listeners = planned(load_pipeline(settings), database).listeners
        patterns = [each for listener in listeners for each in listener.table]
    if not patterns:
        raise UsageError("No listener names a table to show.", "Name one: cdc tail --table DB.TABLE")
    write = _write_readably if sys.stdout.isatty() and not as_json else _write_lines
    declared = [] if show_withheld else listeners
    tail(settings, patterns, write, start=start, follow=follow, must_exist=bool(tables), declared=declared)


def _listeners_if_any(settings: "Settings") -> "list[ListenerSpec]":
    from cdc.capture.tail import unknown_withholding
    from cdc.load import load_pipeline

    # --table needs no project. But a folder that was named, and is missing, may have had lists of columns.
    if "listeners" not in settings.model_fields_set:
        settings = settings.model_copy(update={"listeners": tuple(filter(Path.exists, settings.listeners))})
    try:
        return load_pipeline(settings).listeners
    except ConfigError as problem:
        raise unknown_withholding(problem) from None


def _write_lines(lines: list[bytes]) -> None:
    try:
        sys.stdout.buffer.write(b"\n".join([*lines, b""]))
        sys.stdout.buffer.flush()
    except BrokenPipeError:
        # The reader has all that it wants. Python would otherwise try the flush again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(0)


def _write_readably(lines: list[bytes]) -> None:
    for change in map(json.loads, lines):
        heading = (
            click.style(change["time"][11:23] + "Z", dim=True),
            click.style(change["op"].ljust(6), fg=_COLOURS.get(change["op"])),
            click.style(printable(f"{change['database']}.{change['table']}"), bold=True),
        )
        click.echo(" ".join((*heading, *_columns(change), click.style(change["position"], dim=True))))


def _columns(change: dict[str, Any]) -> list[str]:
    """All of an inserted or deleted row. Of an update, the key and what differs."""
    before, after, key = change["before"], change["after"], change["key"] or {}
    shown = []
    for name, value in (after or before or {}).items():
        label = click.style(f"{printable(name)}=", fg="cyan")
        if before and after and name in before and before[name] != value:
            shown.append(f"{label}{_value(before[name])} -> {_value(value)}")
        elif name in key or not (before and after and name in before):
            shown.append(f"{label}{_value(value)}")
    return shown


def _value(value: object) -> str:
    if isinstance(value, str):
        # repr() escapes whatever could steer the terminal.
        return repr(value[:_VALUE_WIDTH]) + "..." * (len(value) > _VALUE_WIDTH)
    return "NULL" if value is None else str(value)
