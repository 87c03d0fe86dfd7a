"""Waits for the changes that are on their way to a view."""

import time
from contextlib import suppress

from cdc.apply.views.view import View
from cdc.errors import CdcError
from cdc.mysql.server import Server, log_end
from cdc.state.checkpoint import stored_checkpoint
from cdc.transport.base import Backlog
from cdc.transport.choice import connect

_POLL_SECONDS = 0.2
_LONGEST_WAIT_SECONDS = 60
# A checkpoint that stands still this long is a stopped capture's. One in a state table trails an idle log.
_STALLED_SECONDS, _TRAILING_SECONDS = 10, 2


def wait_for_changes_in_flight(view: View) -> bool:
    """Wait until the workers have been handed all that is committed now, as far as that can be seen.

    Returns False if no worker is running, so that nothing can be on its way.
    """
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    # Verifying needs neither transport nor checkpoint: without them, time alone tells a lasting difference.
    with suppress(CdcError), connect(view.pipeline, f"verify {view.spec.name}") as transport:

        def backlogs() -> list[Backlog]:
            return list(filter(None, map(transport.topology.backlog, view.spec.input_queues())))

        if not any(each.consumers for each in backlogs()):
            return False
        with suppress(CdcError):
            _wait_for_capture(view, deadline)
        while any(each.records for each in backlogs()) and time.monotonic() < deadline:
            view.worker.sleep(_POLL_SECONDS)
    return True


def _wait_for_capture(view: View, deadline: float) -> None:
    settings, database = view.pipeline.settings, view.query.database
    end = log_end(database, Server.describe(database))
    patience = _TRAILING_SECONDS if settings.state_table else _STALLED_SECONDS
    position, moved_at = None, 0.0
    while (checkpoint := stored_checkpoint(settings)) and checkpoint.position < end:
        if checkpoint.position != position:
            position, moved_at = checkpoint.position, time.monotonic()
        if time.monotonic() > min(deadline, moved_at + patience):
            return
        view.worker.sleep(_POLL_SECONDS)
