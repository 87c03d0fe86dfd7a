"""What `cdc sync` and `cdc verify` share."""

import gc
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING

import click

from cdc.cli.terminal import show_error
from cdc.errors import CdcError, UsageError

if TYPE_CHECKING:
    from cdc.apply.views.view import View
    from cdc.config.declarations import Pipeline
    from cdc.config.views import ViewSpec

rate_option = click.option(
    "--rate",
    type=click.IntRange(min=1),
    metavar="KEYS",
    help="At most this many keys a second. Default: no limit.",
)
adopt_option = click.option(
    "--adopt",
    is_flag=True,
    help="Take the target over from another pipeline, and remove entries that the view did not write.",
)


def chosen_views(pipeline: "Pipeline", name: str | None, also: Iterable[str] = ()) -> list["ViewSpec"]:
    """The view of that name, or all. `also` are other names that the command accepts."""
    from cdc.config.model import suggestion
    from cdc.config.views import views_of

    views = views_of(pipeline)
    if name is None:
        if not views:
            click.echo("No view is declared.", err=True)
        return list(views.values())
    if name not in views:
        raise UsageError(f"There is no view named `{name}`.", suggestion(name, {*views, *also}) or None)
    return [views[name]]


def for_each(specs: list["ViewSpec"], work: Callable[["ViewSpec"], int]) -> int:
    """The highest of their exit codes. A view that fails does not keep the others from their turn."""
    codes = [0]
    for spec in specs:
        try:
            codes.append(work(spec))
        except CdcError as error:
            show_error(error)
            codes.append(error.exit_code)
    return max(codes)


def open_view(spec: "ViewSpec", pipeline: "Pipeline", adopts: bool) -> "View":
    from cdc import backends
    from cdc.apply.views.paging import COMMAND_PAGE_BYTES

    view = backends.open_view(spec, pipeline, adopts=adopts)
    view.query.page_size.most_bytes = COMMAND_PAGE_BYTES
    # Once glibc has freed a block this large, it keeps one page's memory for the next.
    bytes(16 * COMMAND_PAGE_BYTES)
    gc.freeze()  # the libraries are loaded. Looking through them for garbage would delay the exit by 50 ms.
    return view


def counted(keys: int) -> str:
    return "1 key" if keys == 1 else f"{keys:,} keys"


def changes_made(counts: Mapping[str, int]) -> str:
    return f"{counts['written']:,} written, {counts['removed']:,} removed"
