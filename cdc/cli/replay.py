from datetime import UTC, datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING

import click

from cdc.cli.options import config_option, current_pipeline, parsed_position
from cdc.errors import UsageError

if TYPE_CHECKING:
    from cdc.binlog.source import Source
    from cdc.config.declarations import Pipeline
    from cdc.mysql.position import Position


@click.command("replay")
@click.option("--from-position", metavar="FILE:POS", help="Start with the transaction that begins here.")
@click.option("--from-gtid", metavar="GTID", help="Start with this transaction.")
@click.option(
    "--from-time", metavar="TIME", help="Start here: ISO 8601 (UTC if it has no zone), or an age such as 90m."
)
@click.option(
    "--to-position", metavar="FILE:POS", help="Stop before this. Default: the binlog's present end."
)
@click.option("--to-gtid", metavar="GTID", help="Stop after this transaction.")
@click.option("--to-time", metavar="TIME", help="Stop before this time.")
@click.option(
    "--listener", "listeners", multiple=True, metavar="NAME", help="Only this listener or view. Repeatable."
)
@click.option("--dry-run", is_flag=True, help="Count what would be sent. Needs no broker.")
@config_option
def command(listeners: tuple[str, ...], dry_run: bool, **bounds: str | None) -> None:
    """Publish a past range again, and exit.

    Safe beside a running daemon. Messages keep their ids and get the header x-cdc-replay.

    \b
    Examples:
      cdc replay --from-position binlog.000042:1290
      cdc replay --from-time 2h --listener ads --dry-run
    """
    from cdc.binlog.source import Source
    from cdc.capture.replay import replay
    from cdc.cli.terminal import progress_bar
    from cdc.listeners.planned import planned
    from cdc.mysql.position import bytes_between

    given = {name: value for name, value in bounds.items() if value is not None}
    starts = [name for name in given if name.startswith("from")]
    ends = [name for name in given if name.startswith("to")]
    if len(starts) != 1 or len(ends) > 1:
        raise UsageError(
            "A replay needs one start, and at most one end.",
            "Give --from-position, --from-gtid or --from-time. `cdc position` shows the checkpoint.",
        )
    pipeline = current_pipeline()
    with Source(pipeline.settings.mysql) as source:
        pipeline = planned(pipeline, source.database)
        pipeline = _narrowed(pipeline, listeners) if listeners else pipeline
        start = _locate(source, starts[0], given[starts[0]])
        end = _locate(source, ends[0], given[ends[0]]) if ends else source.end()
        if end < start:
            raise UsageError(f"The range ends at {end}, before its start at {start}.", "Swap the two.")
        bytes_to = partial(bytes_between, source.files(), start)
        with progress_bar("Replaying", bytes_to(end), shows_count=False) as show:
            result = replay(
                pipeline, source, start, end, dry_run=dry_run, on_progress=lambda at: show(bytes_to(at))
            )
    verb = "Would send" if dry_run else "Sent"
    click.echo(f"{verb} {result.messages.total()} messages for {result.rows} rows, from {start} to {end}.")
    for destination, count in sorted(result.messages.items()):
        click.echo(f"{count:>10}  {destination}")


def _narrowed(pipeline: "Pipeline", names: tuple[str, ...]) -> "Pipeline":
    from dataclasses import replace

    from cdc.config.model import suggestion

    known = {consumer.name: pipeline.listeners_feeding(consumer) for consumer in pipeline.consumers}
    known |= {listener.name: [listener] for listener in pipeline.listeners if listener.origin.kind != "view"}
    if unknown := [name for name in names if name not in known]:
        raise UsageError(f"There is no listener `{unknown[0]}`.", suggestion(unknown[0], known))
    chosen = {listener.name for name in names for listener in known[name]}
    return replace(pipeline, listeners=[each for each in pipeline.listeners if each.name in chosen])


def _locate(source: "Source", option: str, text: str) -> "Position":
    from cdc.binlog import source as locate
    from cdc.binlog.gtid import parse_gtid

    if option.endswith("position"):
        return locate.usable_position(source, parsed_position(text))
    if option.endswith("time"):
        return locate.position_at_time(source, _parsed_time(text))
    try:
        gtid = parse_gtid(text)
    except ValueError as error:
        raise UsageError(f"{error}.", "`cdc tail` shows each change's GTID.") from None
    begin = locate.position_of_gtid(source, gtid)
    return begin if option.startswith("from") else locate.position_after(source, begin)


def _parsed_time(text: str) -> datetime:
    import durationpy

    try:
        moment = datetime.fromisoformat(text.strip())
    except ValueError:
        try:
            age: timedelta = abs(durationpy.from_str(text.strip()))
            return datetime.now(UTC) - age
        except (ValueError, OverflowError):
            hint = "Write it as 2027-01-02T08:00:00+08:00, or as an age such as 90m."
            raise UsageError(f"{text!r} is not a time.", hint) from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
