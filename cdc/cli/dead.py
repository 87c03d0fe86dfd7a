from typing import TYPE_CHECKING, Any

import click

from cdc.cli.options import config_option, current_pipeline
from cdc.errors import CdcError, UsageError

if TYPE_CHECKING:
    from cdc.config.declarations import Pipeline
    from cdc.transport.choice import AllDeadLetters
    from cdc.transport.dead_letters import DeadLetter

_SHOWN_BODY_CHARACTERS = 120


def _refuse_empty(context: click.Context, parameter: click.Parameter, given: Any) -> Any:
    """A script's unset variable must not be taken to mean all."""
    names = [given] if isinstance(given, str) else given or ()
    if not all(name.strip() for name in names):
        raise click.BadParameter("it is empty.")
    return given


_ids = click.argument("ids", nargs=-1, metavar="[ID]...", callback=_refuse_empty)
_source = click.option(
    "--source", metavar="NAME", callback=_refuse_empty, help="Only those of this view, consumer or listener."
)


@click.group("dead", invoke_without_command=True)
@config_option
@click.pass_context
def command(context: click.Context) -> None:
    """List, retry or drop the messages that were given up on.

    \b
    Examples:
      cdc dead list
      cdc dead retry --source search
      cdc dead drop 3f9c2a71b0de
      cdc dead drop --all
    """
    if not context.invoked_subcommand:
        context.invoke(list_command)


@command.command("list")
@_ids
@_source
@click.option("--json", "as_json", is_flag=True, help="One JSON object a line, with the whole body.")
@config_option
def list_command(ids: tuple[str, ...], source: str | None, as_json: bool) -> None:
    """Show each with its reason. They are kept."""

    count = 0
    with _dead_letters(current_pipeline()) as letters:
        for letter in letters.matching(ids, source):
            count += 1
            click.echo(_as_json(letter) if as_json else _as_text(letter))
    if not (count or as_json):
        click.echo("No dead letters.")


@command.command("retry")
@_ids
@_source
@config_option
def retry_command(ids: tuple[str, ...], source: str | None) -> None:
    """Send them again: all, unless some are named. One that fails again is dead-lettered again."""
    from cdc.capture.replay import retry

    pipeline = current_pipeline()
    sent = kept = 0
    with _dead_letters(pipeline) as letters:
        for letter in letters.matching(ids, source):
            try:
                if letter.queue:
                    letters.resend(letter)
                else:
                    retry(letter, pipeline)
            except CdcError as error:
                letters.check()
                kept += 1
                click.echo(f"{letter.id} stays a dead letter. {error.message}", err=True)
            else:
                sent += 1
                letters.remove(letter)
    click.echo(f"Retried {sent}.")
    if kept:
        raise CdcError(
            f"{kept} could not be retried.", "Fix the cause, or give them up with `cdc dead drop ID`."
        )


@command.command("drop")
@_ids
@_source
@click.option("--all", "drops_all", is_flag=True, help="Every dead letter.")
@config_option
def drop_command(ids: tuple[str, ...], source: str | None, drops_all: bool) -> None:
    """Delete them for good: those named, those of one --source, or --all."""

    if not (ids or source or drops_all):
        raise UsageError("No dead letters are named.", "Give their ids, `--source NAME`, or `--all`.")
    if drops_all and ids:
        raise UsageError("--all cannot go with ids.", "Give one or the other.")
    dropped = 0
    with _dead_letters(current_pipeline()) as letters:
        for letter in letters.matching(ids, source):
            click.echo(_as_text(letter))
            letters.remove(letter)
            dropped += 1
    click.echo(f"Dropped {dropped}.")


def _dead_letters(pipeline: "Pipeline") -> "AllDeadLetters":
    from cdc.transport.choice import AllDeadLetters

    return AllDeadLetters(pipeline)


def _as_json(letter: "DeadLetter") -> bytes:
    import msgspec

    fields = msgspec.structs.asdict(letter) | {"body": letter.body.decode(errors="backslashreplace")}
    return msgspec.json.encode(fields)


def _as_text(letter: "DeadLetter") -> str:
    # repr keeps a body's control characters away from the terminal.
    body = repr(letter.body.decode(errors="backslashreplace")[:_SHOWN_BODY_CHARACTERS])
    subject = (
        f"{letter.table} {letter.key} at {letter.position}" if letter.position else f"{letter.queue} {body}"
    )
    reason = "".join(character if character.isprintable() else " " for character in letter.reason)
    return f"{letter.id}  {letter.time:%Y-%m-%d %H:%M:%S}Z  {letter.source}  {subject}\n    {reason}"
