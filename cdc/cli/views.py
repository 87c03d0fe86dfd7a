"""What `cdc sync` and `cdc verify` share."""

import gc
from collections.abc import Iterable
from typing import TYPE_CHECKING

import click

from cdc.errors import UsageError

if TYPE_CHECKING:
    from cdc.apply.views.spec import ViewSpec
    from cdc.apply.views.view import View
    from cdc.config.declarations import Pipeline

rate_option = click.option(
    "--rate",
    type=click.IntRange(min=1),
    metavar="KEYS",
    help="At most this many keys a second. Default: no limit.",
)


def chosen_views(pipeline: "Pipeline", name: str | None, also: Iterable[str] = ()) -> list["ViewSpec"]:
    """The view of that name, or all. `also` are other names that the command accepts."""
    from cdc.apply.views.spec import views_of
    from cdc.config.model import suggestion

    views = views_of(pipeline)
    if name is None:
        if not views:
            click.echo("No view is declared.", err=True)
        return list(views.values())
    if name not in views:
        raise UsageError(f"There is no view named `{name}`.", suggestion(name, {*views, *also}) or None)
    return [views[name]]


def open_view(spec: "ViewSpec", pipeline: "Pipeline") -> "View":
    from cdc.apply.views.paging import COMMAND_PAGE_BYTES
    from cdc.apply.views.view import View

    view = View(spec, pipeline)
    view.source.page_size.most_bytes = COMMAND_PAGE_BYTES
    # Once glibc has freed a block this large, it keeps one page's memory for the next.
    bytes(16 * COMMAND_PAGE_BYTES)
    gc.freeze()  # the libraries are loaded. Looking through them for garbage would delay the exit by 50 ms.
    return view


def counted(keys: int) -> str:
    return "1 key" if keys == 1 else f"{keys:,} keys"
