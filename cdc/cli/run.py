import signal
import sys
from functools import partial

import click

from cdc.cli.options import config_file, config_option, current_settings
from cdc.errors import CdcError

_M_ARENA_MAX = -8


@click.command("run")
@click.option(
    "--only",
    multiple=True,
    metavar="capture|apply|NAME",
    help="Run just capture, just the views and consumers, or just the one named. Repeatable.",
)
@config_option
def command(only: tuple[str, ...]) -> int:
    """Start the daemon.

    The first start begins at the binlog's end and backfills views that are empty. SIGHUP reloads the
    listeners, and SIGTERM stops it cleanly.

    \b
    Examples:
      cdc run
      cdc run --only capture
      CDC_HTTP__LISTEN=127.0.0.1:9181 cdc run --only apply
    """
    # Nothing is loaded yet, so there is nothing to reload or to finish.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))

    from cdc.load import load_settings
    from cdc.logs import is_json, log
    from cdc.ops.daemon import Daemon

    if only != ("capture",):  # which has few threads
        _share_one_heap()
    settings = current_settings()
    try:
        Daemon(settings, partial(load_settings, config_file()), only).run()
    except CdcError as error:
        if not is_json(settings.log.format):
            raise
        log.error(error.message, hint=error.hint, exit_code=error.exit_code)
        return error.exit_code
    return 0


def _share_one_heap() -> None:
    """glibc gives each thread a heap that keeps its peak. Python's threads take turns, so one will do."""
    import ctypes

    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_ARENA_MAX, 1)
