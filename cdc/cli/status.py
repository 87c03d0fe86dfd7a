from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from cdc.cli.options import config_option, current_settings
from cdc.cli.terminal import printable

if TYPE_CHECKING:
    from cdc.ops.status.report import Output, Report

_UNKNOWN = "unknown"
_NAMES_SHOWN = 5
_COLOURS = {"ok": "green", "warning": "yellow", "critical": "red"}


@click.command("status")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@config_option
def command(as_json: bool) -> int:
    """Show what is wrong, and how far everything has got.

    Works with the daemon up or down. Exits 1 if MySQL, or a server that listeners send to, does not answer.

    \b
    Examples:
      cdc status
      cdc status --json | jq .verdict.level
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
    binlog, broker, verdict, capture = report.binlog, report.broker, report.verdict, report.capture
    assert verdict and capture
    lag = _UNKNOWN if binlog.lag_bytes is None else f"{binlog.lag_seconds:,.1f} s, {binlog.lag_bytes:,} bytes"
    _table(
        ("Pipeline", report.name),
        ("Daemon", _daemon(report, address)),
        ("Verdict", click.style(f"{verdict.level.upper()}: {verdict.text}", _COLOURS[verdict.level])),
        ("Capture", f"{capture.state}. {capture.detail}" if capture.level == "ok" else capture.state),
        ("Position", binlog.position or (_UNKNOWN if binlog.problem else "none: it has never run")),
        ("Binlog end", binlog.end or _UNKNOWN),
        ("Lag", lag),
        ("Dead letters", _UNKNOWN if broker.dead_letters is None else f"{broker.dead_letters:,}"),
        *(
            (each.server.title(), f"{'no answer' if each.problem else 'up'} at {each.address}")
            for each in broker.sinks
        ),
    )
    for problem in report.problems:
        subject = f"{_some(problem.parts)}: " if problem.parts else ""
        click.echo(f"\n- {subject}{printable(problem.message)}\n  Fix: {printable(problem.fix)}")
    dead_keys = {view.name: view.dead_keys for view in report.views}
    outputs = [
        (
            each.name,
            each.state,
            each.kind,
            _behind(each),
            _remarks(each, dead_keys.get(each.name, ()) if each.kind == "view" else ()),
        )
        for each in report.outputs
    ]
    _section(("Name", "State", "Kind", "Behind", ""), outputs)
    queues = [
        (each.name, "not declared yet", "")
        if each.messages is None
        else (each.name, f"{each.messages:,}", str(each.consumers))
        for each in broker.queues
    ]
    _section(("Queue", "Waiting", "Consumers"), queues)
    errors = []
    for error in report.errors:
        when = f"{error.time:%Y-%m-%d %H:%M:%S} {'ongoing' if error.is_ongoing else 'past'}"
        errors.append((when, _some(error.parts or [error.part], 2), printable(error.message)))
        errors += [("", "", f"Fix: {printable(error.hint)}")] if error.hint else []
    _section(("Last errors (UTC)", "Part", ""), errors)


def _daemon(report: "Report", address: str) -> str:
    if not report.daemon:
        return f"not running at {address}"
    is_ready = report.daemon.ready and report.binlog.capturing is not False
    return f"{'ready' if is_ready else 'not ready'} at http://{address}/"


def _behind(output: "Output") -> str:
    figures = [] if output.behind_seconds is None else [f"{output.behind_seconds:,.1f} s"]
    if output.waiting or (output.waiting == 0 and not figures):
        figures.append(f"{output.waiting:,} waiting")
    return ", ".join(figures) or _UNKNOWN


def _remarks(output: "Output", dead_keys: Sequence[str]) -> str:
    remarks = [printable(output.detail)] if output.detail and output.level == "ok" else []
    if backfill := output.backfill:
        total = f" of about {backfill.keys_estimated:,}" if backfill.keys_estimated else ""
        remarks.append(f"{backfill.keys_done:,}{total} keys done.")
    if dead_keys:
        remarks.append(f"Dead keys: {_some(dead_keys)}")
    return " ".join(remarks)


def _some(names: Sequence[str], most: int = _NAMES_SHOWN) -> str:
    return ", ".join(map(printable, names[:most])) + f" and {len(names) - most:,} more" * (len(names) > most)


def _section(heading: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    if rows:
        click.echo()
        _table(heading, *rows, has_heading=True)


def _table(*rows: Sequence[str], has_heading: bool = False) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for number, row in enumerate(rows):
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        click.secho(line.rstrip(), bold=has_heading and not number)
