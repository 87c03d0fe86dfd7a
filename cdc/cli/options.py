"""What several commands share: `--config`, and loading what it names."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cdc.errors import UsageError

if TYPE_CHECKING:
    from cdc.config.declarations import Pipeline
    from cdc.config.settings import Settings
    from cdc.mysql.position import Position


def _remember(context: click.Context, option: click.Parameter, file: Path | None) -> None:
    if file:
        context.meta["config"] = file


# Accepted before the command's name and after it.
config_option = click.option(
    "--config",
    "-c",
    type=click.Path(path_type=Path),
    expose_value=False,
    callback=_remember,
    help="The configuration file. Default: $CDC_CONFIG, or cdc.toml in this folder.",
)


def config_file() -> Path | None:
    file = click.get_current_context().meta.get("config") or os.environ.get("CDC_CONFIG")
    return Path(file) if file else None


def current_settings() -> "Settings":
    """Load the configuration, and set up logs as it says."""
    from cdc.load import load_settings
    from cdc.logs import configure_logs
    from cdc.mysql.database import stop_unfinished_statements

    click.get_current_context().call_on_close(stop_unfinished_statements)
    settings = load_settings(config_file())
    configure_logs(settings.log.level, settings.log.format)
    return settings


def current_pipeline() -> "Pipeline":
    from cdc.load import load_pipeline

    return load_pipeline(current_settings())


def parsed_position(text: str) -> "Position":
    from cdc.mysql.position import Position

    try:
        return Position.parse(text)
    except ValueError as error:
        raise UsageError(
            f"{error}.", "`cdc position` shows the checkpoint, and `cdc tail` each change's position."
        ) from None
