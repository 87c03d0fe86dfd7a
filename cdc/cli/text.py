"""Text on its way to a terminal."""

import click

from cdc.errors import CdcError


def printable(text: str) -> str:
    """Row data must not start a new line, or steer the terminal."""
    return text if text and text.isprintable() and text == text.strip() else repr(text)


def show_error(error: CdcError) -> None:
    click.echo(f"Error: {error.message}", err=True)
    if error.hint:
        click.echo(f"Fix: {error.hint}", err=True)
