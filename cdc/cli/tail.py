import json
import os
import sys
from typing import Any

import click

from cdc.cli.options import config_option, current_settings, parsed_position
from cdc.cli.text import printable
from cdc.errors import UsageError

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
@config_option
def command(tables: tuple[str, ...], from_position: str | None, follow: bool, as_json: bool) -> None:
    """Print changes as they commit. Needs only MySQL.

    A terminal gets a short line for each change; a pipe or a file gets JSON lines.

    \b
    Examples:
      cdc tail --table 'shop.*'
      cdc tail --from-position binlog.000042:1290 --no-follow | jq .after
    """
    from cdc.capture.tail import tail
    from cdc.config.declarations import TablePattern
    from cdc.load import load_pipeline

    start = parsed_position(from_position) if from_position else None
    try:
        patterns = [TablePattern.parse(table) for table in tables]
    except ValueError as error:
        raise UsageError(f"--table {error}.") from None
    settings = current_settings()
    patterns = patterns or [each for listener in load_pipeline(settings).listeners for each in listener.table]
    if not patterns:
        raise UsageError("No listener names a table to show.", "Name one: cdc tail --table DB.TABLE")
    write = _write_readably if sys.stdout.isatty() and not as_json else _write_lines
    tail(settings, patterns, write, start=start, follow=follow, must_exist=bool(tables))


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
