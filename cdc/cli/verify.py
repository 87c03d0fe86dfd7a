"""`cdc verify`."""

from typing import TYPE_CHECKING, Any

import click

from cdc.cli.options import config_option, current_pipeline
from cdc.cli.terminal import printable
from cdc.cli.views import adopt_option, changes_made, chosen_views, counted, for_each, open_view, rate_option
from cdc.errors import UsageError

if TYPE_CHECKING:
    from cdc.apply.views.verify import Difference, Verification
    from cdc.config.views import ViewSpec

_VALUE_WIDTH = 100


@click.command()
@click.argument("name", required=False)
@click.option("--repair", is_flag=True, help="Repair what differs.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON lines: each difference, then a summary.")
@adopt_option
@rate_option
@config_option
def command(name: str | None, repair: bool, adopt: bool, as_json: bool, rate: float | None) -> int:
    """Compare the views with MySQL.

    Lists missing, stale and extra entries, and exits 1 if any remain. It is safe while writes go on.

    \b
    Examples:
      cdc verify                   every view
      cdc verify search --repair   one view, and repair it
    """
    from cdc.apply.views.verify import Verification
    from cdc.cli.terminal import progress_bar

    if adopt and not repair:
        raise UsageError("--adopt changes the target, so it needs --repair.", "Add --repair.")
    pipeline = current_pipeline()
    printer = _JsonLines() if as_json else _Text()

    def verify_one(spec: "ViewSpec") -> int:
        with open_view(spec, pipeline, adopt) as view:
            if view.is_idle():
                printer.idle(spec.name)
                return 0
            view.probe()
            verification = Verification(view, repair=repair, rate=rate)
            with progress_bar(spec.name, view.query.keys.estimated_count()) as show:
                for difference in verification.differences(show):
                    printer.difference(spec.name, difference)
        printer.summary(spec.name, verification)
        remaining, foreign = verification.remaining.total(), verification.counts["foreign"]
        command_line = f"cdc verify {spec.name} --repair"
        if remaining > foreign and not repair:
            click.echo(f"To repair them: {command_line}", err=True)
        if foreign:
            click.echo(
                f"To remove the {foreign:,} that the view did not write: {command_line} --adopt", err=True
            )
        return 1 if remaining else 0

    return for_each(chosen_views(pipeline, name), verify_one)


class _Text:
    def idle(self, view: str) -> None:
        click.echo(f"{view}: idle until its table exists")

    def difference(self, view: str, difference: "Difference") -> None:
        note = " (repaired)" * difference.repaired
        reason = f": {printable(difference.reason)}" if difference.reason else ""
        click.echo(f"{view}: {difference.kind} {printable(difference.key)}{note}{reason}")
        for field, sides in difference.fields().items():
            found, expected = (_shown(sides, side) for side in ("found", "expected"))
            click.echo(f"    {printable(field)}: found {found}, expected {expected}")

    def summary(self, view: str, verification: "Verification") -> None:
        found, remaining = verification.found, verification.remaining.total()
        result = (
            ", ".join(f"{count:,} {kind}" for kind, count in sorted(found.items())) or "all equal to MySQL"
        )
        repaired = f"; {found.total() - remaining:,} repaired" if remaining < found.total() else ""
        changes = f"; {changes_made(verification.counts)}" if verification.repairs else ""
        click.echo(f"{view}: {counted(verification.checked)} checked, {result}{repaired}{changes}")


class _JsonLines:
    def idle(self, view: str) -> None:
        click.echo(_json({"view": view, "kind": "idle"}))

    def difference(self, view: str, difference: "Difference") -> None:
        about = {name: getattr(difference, name) for name in ("kind", "key", "repaired", "foreign", "reason")}
        click.echo(_json({"view": view, **about, "fields": difference.fields()}))

    def summary(self, view: str, verification: "Verification") -> None:
        from cdc.apply.views.verify import KINDS
        from cdc.apply.views.view import FATES

        counts = {"checked": verification.checked} | {kind: verification.found[kind] for kind in KINDS}
        counts |= {fate: verification.counts[fate] for fate in FATES}
        click.echo(
            _json({"view": view, "kind": "summary", **counts, "remaining": verification.remaining.total()})
        )


def _shown(sides: dict[str, Any], side: str) -> str:
    if side not in sides:
        return "nothing"
    text = printable(_json(sides[side]))
    return text if len(text) <= _VALUE_WIDTH else f"{text[:_VALUE_WIDTH]}…"


def _json(value: object) -> str:
    from cdc.apply.views.query_result import encode_json

    return encode_json(value).decode()
