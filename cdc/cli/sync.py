"""`cdc sync`."""

import time
from collections import Counter
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

import click

from cdc.cli.options import config_option, current_pipeline
from cdc.cli.terminal import printable
from cdc.cli.views import adopt_option, changes_made, chosen_views, counted, for_each, open_view, rate_option
from cdc.errors import UsageError

if TYPE_CHECKING:
    from collections.abc import Callable

    from cdc.apply.views.target import Rejected
    from cdc.apply.views.view import View
    from cdc.config.declarations import ListenerSpec, Pipeline
    from cdc.config.views import ViewSpec


@click.command()
@click.argument("name", required=False)
@rate_option
@click.option("--rebuild", is_flag=True, help="Build a new index from the mapping, then switch search to it.")
@click.option("--restart", is_flag=True, help="Begin at the start, even if an earlier sync was interrupted.")
@adopt_option
@config_option
def command(name: str | None, rate: float | None, rebuild: bool, restart: bool, adopt: bool) -> int:
    """Backfill the views from MySQL, while writes go on.

    NAME is one view. Or it is a listener, to which capture then sends its table's present rows.

    \b
    Examples:
      cdc sync                      every view
      cdc sync search --rate 5000   one view, gently
      cdc sync search --rebuild     a new index, with no gap in search
    """
    from cdc.config.views import views_of

    pipeline = current_pipeline()
    listeners = {listener.name: listener for listener in pipeline.listeners}
    if name in listeners and name not in views_of(pipeline):
        if rate or rebuild or restart or adopt:
            raise UsageError(
                f"`{name}` is a listener; --rate, --rebuild, --restart and --adopt are for views."
            )
        _send_rows(pipeline, listeners[name])
        return 0
    if rebuild and not name:
        raise UsageError("--rebuild needs the name of a view.", "For example: cdc sync search --rebuild")

    def sync_one(spec: "ViewSpec") -> int:
        with open_view(spec, pipeline, adopt) as view:
            if view.is_idle():
                click.echo(f"{spec.name}: idle until its table exists")
                return 0
            view.probe()
            return 1 if (_rebuild if rebuild else _backfill)(view, rate, restart) else 0

    return for_each(chosen_views(pipeline, name, also=listeners), sync_one)


def _backfill(
    view: "View", rate: float | None, restart: bool, on_rejected: "Callable[[Rejected], None] | None" = None
) -> int:
    """Returns the number of keys that were refused."""
    from cdc.apply.views.backfill import ResumableBackfill, left_alone
    from cdc.cli.terminal import progress_bar

    name, started, refused = view.spec.name, time.monotonic(), 0
    backfill, counts = ResumableBackfill(view, restart=restart), Counter[str]()
    if backfill.keys_done:
        click.echo(f"{name}: resuming after {counted(backfill.keys_done)}")
    with (
        progress_bar(name, view.query.keys.estimated_count()) as show,
        closing(backfill.steps(rate)) as steps,
    ):
        for step in steps:
            show(backfill.keys_done)
            if on_rejected and step.rejected:
                on_rejected(step.rejected)
            for key, reason in step.rejected.items():
                click.echo(f"{name}: refused {printable(key)}: {printable(reason)}")
            refused += len(step.rejected)
            counts += step.counts
    summary = f"{name}: synced {counted(backfill.keys_done - refused)} in {time.monotonic() - started:.1f} s"
    click.echo(f"{summary}; {changes_made(counts)}" + f"; {refused:,} refused" * bool(refused))
    if counts["foreign"]:
        notice = left_alone(name, counts["foreign"])
        click.echo(f"{name}: {notice.message} {notice.hint}")
    return refused


def _rebuild(view: "View", rate: float | None, restart: bool) -> int:
    from cdc.apply.search.rebuild import LostDocumentError, Rebuild

    rebuild = Rebuild(view, restart=restart)
    refused = 0
    try:
        for old, renamed in rebuild.views:
            with view.another(old) as live, open_view(renamed, view.pipeline, view.adopts) as new:
                refused += _backfill(new, rate, restart, partial(rebuild.note_rejections, live))
    except LostDocumentError:
        rebuild.abandon()
        raise
    kept = rebuild.finish()
    click.echo(f"{view.spec.name}: search now uses the index {rebuild.name}")
    if kept:
        click.echo(f"{view.spec.name}: the old index {kept} is not one of cdc's, and is yours to delete")
    return refused


def _send_rows(pipeline: "Pipeline", listener: "ListenerSpec") -> None:
    from cdc.cli.terminal import progress_bar
    from cdc.state.snapshots import request_snapshot

    with progress_bar(listener.name, None) as show:
        rows = request_snapshot(pipeline.settings, listener, show)
    click.echo(f"{listener.name}: sent {rows:,} present rows")
