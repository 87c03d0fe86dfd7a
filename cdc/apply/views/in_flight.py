"""Waits for the changes that are on their way to a view."""

import time
from contextlib import suppress

from cdc.apply.views.view import View
from cdc.broker.link import Connection
from cdc.broker.topology import Topology
from cdc.errors import CdcError
from cdc.mysql.server import Server, log_end
from cdc.state.checkpoint import stored_checkpoint

_POLL_SECONDS = 0.2
_LONGEST_WAIT_SECONDS = 60
# A checkpoint that stands still this long is a stopped capture's. One in a state table trails an idle log.
_STALLED_SECONDS, _TRAILING_SECONDS = 10, 2


def wait_for_changes_in_flight(view: View) -> bool:
    """Wait until the workers have been handed all that is committed now, as far as that can be seen.

    Returns False if no worker is running, so that nothing can be on its way.
    """
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    # Verifying needs neither broker nor checkpoint: without them, time alone tells a lasting difference.
    with suppress(CdcError), Connection(view.pipeline.settings.rabbitmq, f"verify {view.spec.name}") as link:
        topology = Topology(link, view.pipeline)

        def queues() -> list[tuple[int, int]]:
            return [topology.inspect(queue) or (0, 0) for queue in view.spec.input_queues()]

        if not any(workers for _, workers in queues()):
            return False
        with suppress(CdcError):
            _wait_for_capture(view, deadline)
        while any(ready for ready, _ in queues()) and time.monotonic() < deadline:
            view.worker.sleep(_POLL_SECONDS)
    return True


def _wait_for_capture(view: View, deadline: float) -> None:
    settings, database = view.pipeline.settings, view.source.database
    end = log_end(database, Server.describe(database))
    patience = _TRAILING_SECONDS if settings.state_table else _STALLED_SECONDS
    position, moved_at = None, 0.0
    while (checkpoint := stored_checkpoint(settings)) and checkpoint.position < end:
        if checkpoint.position != position:
            position, moved_at = checkpoint.position, time.monotonic()
        if time.monotonic() > min(deadline, moved_at + patience):
            return
        view.worker.sleep(_POLL_SECONDS)
