import click

from cdc.cli.options import config_option, current_settings, parsed_position
from cdc.errors import CdcError


@click.group("position", invoke_without_command=True)
@config_option
@click.pass_context
def command(context: click.Context) -> None:
    """Show or move the checkpoint.

    \b
    Examples:
      cdc position
      cdc position set binlog.000042:1290
      cdc position set now
    """
    if context.invoked_subcommand:
        return
    from cdc.state.checkpoint import stored_checkpoint

    if not (checkpoint := stored_checkpoint(current_settings())):
        raise CdcError(
            "There is no checkpoint yet.",
            "The first `cdc run` starts at the binlog's end. To start elsewhere: cdc position set FILE:POS",
        )
    click.echo(checkpoint.position)


@command.command("set")
@click.argument("where", metavar="FILE:POS|now")
@config_option
def set_command(where: str) -> None:
    """Move the checkpoint. Capture must be stopped; views repair themselves when it starts."""
    from cdc.capture.resume import move_checkpoint

    position = None if where.lower() == "now" else parsed_position(where)
    click.echo(move_checkpoint(current_settings(), position))
