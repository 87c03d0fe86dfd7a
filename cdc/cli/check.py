from collections import Counter

import click

from cdc.cli.options import config_option, current_settings

_COLOURS = {"ok": "green", "advice": "yellow", "problem": "red"}
_MARGIN = " " * 11


@click.command("check")
@config_option
def command() -> int:
    """Test the configuration against your servers.

    Names every problem in one pass, each with its fix, and changes nothing. Exits 1 if there is a
    problem. Advice, and what cdc will create by itself, leave the exit code 0.

    \b
    Examples:
      cdc check
      cdc check --config /etc/cdc/cdc.toml
    """
    from cdc.ops.check import check_everything

    counts, heading = Counter[str](), None
    for subject, (level, message, fix) in check_everything(current_settings()):
        if subject != heading:
            click.secho(heading := subject, bold=True)
        text = f"{message}\nFix: {fix}" if fix else message
        label = click.style(level.ljust(8), fg=_COLOURS[level])
        click.echo(f"  {label} " + text.replace("\n", f"\n{_MARGIN}"))
        counts[level] += 1
    if problems := counts["problem"]:
        click.secho(f"\n{problems} problem{'s' * (problems > 1)} to fix.", fg="red", bold=True)
        return 1
    click.secho("\nNothing stands in the way of `cdc run`.", fg="green", bold=True)
    return 0
