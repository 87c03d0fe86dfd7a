"""Text and progress bars on their way to a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import click

from cdc.errors import CdcError


def printable(text: str) -> str:
    """Row data must not start a new line, or steer the terminal."""
    return text if text and text.isprintable() and text == text.strip() else repr(text)


def show_error(error: CdcError) -> None:
    click.echo(f"Error: {error.message}", err=True)
    if error.hint:
        click.echo(f"Fix: {error.hint}", err=True)


@contextmanager
def progress_bar(
    title: str, total: int | None, *, shows_count: bool = True
) -> Iterator[Callable[[int], None]]:
    """Gives a function that takes how much is done. `total` may be an estimate. It draws on stderr."""
    if not sys.stderr.isatty():
        yield lambda done: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeRemainingColumn

    amount = "{task.completed:,.0f}" if shows_count else TaskProgressColumn()
    with Progress(
        *("{task.description}", BarColumn(), amount, TimeRemainingColumn()),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),  # results must stay on stdout when it is a file or a pipe
    ) as bar:
        task = bar.add_task(title, total=total)
        yield lambda done: bar.update(task, completed=done, total=total and max(total, done + 1))
