"""`cdc explain`."""

from typing import TYPE_CHECKING

import click

from cdc.cli.options import config_option, current_pipeline
from cdc.cli.terminal import printable
from cdc.cli.views import chosen_views, open_view
from cdc.errors import UsageError

if TYPE_CHECKING:
    from cdc.apply.views.view import View


@click.command("explain", context_settings={"ignore_unknown_options": True})  # a key may be negative
@click.argument("name", metavar="VIEW")
@click.argument("keys", nargs=-1, metavar="[KEY]...")
@config_option
def command(name: str, keys: tuple[str, ...]) -> None:
    """Show what a view watches, and what each change costs.

    With keys, it shows the entry that the view would write for each, beside the stored one. The parts of
    a composite key are joined by a colon. It writes nothing.

    \b
    Examples:
      cdc explain films
      cdc explain stock 1:42
    """
    from cdc.apply.views.explain import explanation

    pipeline = current_pipeline()
    (spec,) = chosen_views(pipeline, name)
    with open_view(spec, pipeline, adopts=False) as view:
        if view.is_idle():
            click.echo(f"{name} is idle until its tables exist.")
            return
        view.query.field_names()
        if keys and not spec.key_slots:
            raise UsageError(f"The view `{name}` has no key.", f"Leave it out: cdc explain {name}")
        wanted = [_canonical(view, key) for key in keys] if spec.key_slots else [""]
        click.echo("\n".join(explanation(view)))
        for key in wanted:
            _show_entry(view, key)


def _canonical(view: "View", key: str) -> str:
    try:
        return view.query.key_type.canonical(key)
    except ValueError as error:
        form = ":".join(slot.name for slot in view.spec.key_slots)
        raise UsageError(f"{key!r} is no key of `{view.spec.name}`: {error}.", f"Give its {form}.") from None


def _show_entry(view: "View", key: str) -> None:
    from cdc.apply.views.paging import KeyPage
    from cdc.apply.views.verify import compare

    unfit: dict[str, str] = {}
    entry = next(view.in_parts(KeyPage([key]), lambda page: [view.entries(page, unfit)], unfit), {}).get(key)
    stored = view.target.fetch([key]).get(key)
    difference = compare(view, KeyPage([key])).differences.get(key)
    click.echo(f"\n{printable(view.target.name_of(key))}: {difference.kind if difference else 'up to date'}")
    click.echo(f"  would write  {f'nothing, as {unfit[key]}' if unfit else _shown(entry)}")
    click.echo(f"  stored       {_shown(stored)}")


def _shown(entry: bytes | None) -> str:
    return "nothing" if entry is None else printable(entry.decode(errors="replace"))
