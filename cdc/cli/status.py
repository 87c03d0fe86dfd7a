from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from cdc.cli.options import config_option, current_settings
from cdc.cli.terminal import printable

if TYPE_CHECKING:
    from cdc.ops.status.report import Report

_UNKNOWN = "unknown"
_DEAD_KEYS_SHOWN = 5


@click.command("status")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@config_option
def command(as_json: bool) -> int:
    """Show lag, views, queues and last errors.

    Works with the daemon up or down. Exits 1 if MySQL, or a server that listeners send to, does not answer.

    \b
    Examples:
      cdc status
      cdc status --json | jq .binlog.lag_seconds
    """
    import msgspec

    from cdc.ops.status.client import fetch_report

    settings = current_settings()
    report = fetch_report(settings)
    if as_json:
        click.echo(msgspec.json.encode(report))
    else:
        _print(report, str(settings.http.listen))
    of_sinks = (sink.problem for sink in report.broker.sinks)
    problems = [each for each in (report.binlog.problem, report.broker.problem, *of_sinks) if each]
    for problem in problems:
        click.echo(f"Error: {problem}", err=True)
    return 1 if problems else 0


def _print(report: "Report", address: str) -> None:
    binlog, broker = report.binlog, report.broker
    lag = _UNKNOWN if binlog.lag_bytes is None else f"{binlog.lag_seconds:,.1f} s, {binlog.lag_bytes:,} bytes"
    _table(
        ("Pipeline", report.name),
        ("Daemon", _daemon(report, address)),
        ("Position", binlog.position or (_UNKNOWN if binlog.problem else "none: it has never run")),
        ("Binlog end", binlog.end or _UNKNOWN),
        ("Lag", lag),
        ("Dead letters", _UNKNOWN if broker.dead_letters is None else f"{broker.dead_letters:,}"),
        *(
            (each.server.title(), f"{'no answer' if each.problem else 'up'} at {each.address}")
            for each in broker.sinks
        ),
    )
    views = [
        (
            view.name,
            view.state,
            _UNKNOWN if view.behind_seconds is None else f"{view.behind_seconds:,.1f} s",
            view.position or "",
            ", ".join(map(printable, view.dead_keys[:_DEAD_KEYS_SHOWN]))
            + ", …" * bool(view.dead_keys[_DEAD_KEYS_SHOWN:]),
        )
        for view in report.views
    ]
    _section(("View", "State", "Behind", "Position", "Dead keys"), views)
    if report.daemon:
        parts = [
            (part.name, part.state, f"{part.in_hand:,}", part.waiting_for or "")
            for part in report.daemon.parts
        ]
        _section(("Part", "State", "Unacknowledged", ""), parts)
    queues = [
        (each.name, "not declared yet", "")
        if each.messages is None
        else (each.name, f"{each.messages:,}", str(each.consumers))
        for each in broker.queues
    ]
    _section(("Queue", "Waiting", "Consumers"), queues)
    errors = []
    for error in report.errors:
        errors.append((f"{error.time:%Y-%m-%d %H:%M:%S}", error.part, printable(error.message)))
        errors += [("", "", f"Fix: {printable(error.hint)}")] if error.hint else []
    _section(("Last errors (UTC)", "Part", ""), errors)


def _daemon(report: "Report", address: str) -> str:
    if not (daemon := report.daemon):
        elsewhere = "; another process is capturing" if report.binlog.capturing else ""
        return f"not running at {address}{elsewhere}"
    refused = "; its last reload was refused" if daemon.reload_failed else ""
    return f"{'ready' if daemon.ready else 'not ready'} at http://{address}/{refused}"


def _section(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if rows:
        click.echo()
        _table(heading, *rows, has_heading=True)


def _table(*rows: Sequence[str], has_heading: bool = False) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for number, row in enumerate(rows):
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        click.secho(line.rstrip(), bold=has_heading and not number)
