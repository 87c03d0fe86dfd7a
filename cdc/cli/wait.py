import threading
import time
from concurrent.futures import Future
from typing import TYPE_CHECKING

import click

from cdc.cli.options import config_option, current_pipeline, parsed_position
from cdc.cli.terminal import printable
from cdc.errors import CdcError, UsageError

if TYPE_CHECKING:
    from cdc.freshness.board import Goal

_GRACE_SECONDS = 1  # past the timeout, for a server that hangs


@click.command("wait")
@click.argument("views", nargs=-1, metavar="[VIEW]...")
@click.option(
    "--timeout", default="30s", show_default=True, metavar="DURATION", help="Exit 1 after this long."
)
@click.option("--gtid", metavar="SET", help="Wait for these transactions, and not for all so far.")
@click.option("--position", metavar="FILE:POS", help="Wait for all that the binlog has before this.")
@config_option
def command(views: tuple[str, ...], timeout: str, gtid: str | None, position: str | None) -> None:
    """Wait until views show every commit made so far.

    For an index, that is until a search finds it. With no VIEW, it waits for all of them.

    \b
    Examples:
      cdc wait
      cdc wait products --timeout 5s
    """
    from cdc.apply.views.wait import Waiter
    from cdc.backends import open_view
    from cdc.config.model import as_seconds
    from cdc.freshness.observer import Observer

    try:
        seconds = as_seconds(timeout)
    except ValueError as error:
        raise UsageError(f"--timeout {error}.") from None
    if gtid is not None and position is not None:
        raise UsageError("--gtid cannot go with --position.", "Give one or the other.")
    observer = Observer(current_pipeline())
    waiter = Waiter(observer, open_view)
    names = waiter.chosen(views)
    outcome = Future[dict[str, str]]()

    def wait() -> None:
        try:
            is_named = gtid is not None or position is not None
            goal = _goal(observer.goal_now(time.monotonic() + seconds), gtid, position) if is_named else None
            outcome.set_result(waiter.wait(names, seconds, goal))
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=wait, daemon=True).start()
    try:
        late = outcome.result(min(seconds + _GRACE_SECONDS, threading.TIMEOUT_MAX))
    except TimeoutError:
        late = dict.fromkeys(names, "MySQL or its target is slow to answer.")
    for name in names:
        if keys := waiter.dead_keys(name):
            click.echo(f"{name}: these keys are dead letters: {', '.join(map(printable, keys))}", err=True)
    if late:
        reasons = " ".join(f"`{name}` is behind. {reason}" for name, reason in late.items())
        raise CdcError(f"Waited {timeout}. {reasons}", "`cdc status` shows what holds it up.")


def _goal(now: "Goal", gtid: str | None, position: str | None) -> "Goal":
    from cdc.binlog.gtid import GtidSet
    from cdc.freshness.board import Goal

    if position is not None:
        return Goal(now.server, parsed_position(position), None)
    if now.gtids is None:
        raise UsageError("--gtid needs GTIDs, and this server has them off.", "Use --position, or neither.")
    try:
        if gtids := str(GtidSet(gtid or "")):
            return Goal(None, None, gtids)
    except ValueError:
        pass
    raise UsageError(f"{gtid!r} is not a set of GTIDs.", "Write it as @@gtid_executed or @@last_gtid has it.")
