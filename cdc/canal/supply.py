"""Keeps a destination joined to its queue. Its clients see an outage only as empty batches."""

from contextlib import suppress
from functools import partial

from cdc.apply.consume import Outlet
from cdc.canal.destination import MOST_EVENTS, CanalDestination
from cdc.config.declarations import Pipeline
from cdc.errors import Stopped
from cdc.transport.choice import connect
from cdc.worker import Worker

_LOOK_SECONDS = 0.25


def supply(destination: CanalDestination, pipeline: Pipeline, worker: Worker) -> None:
    """Returns when the worker is told to stop."""
    with suppress(Stopped):
        while True:
            worker.outlast_outages(partial(_supply_while_subscribed, destination, pipeline, worker))


def _supply_while_subscribed(destination: CanalDestination, pipeline: Pipeline, worker: Worker) -> None:
    # With no client nothing is taken: the broker would tire of waiting for the ack, and the port of
    # another process may have one.
    spec = destination.spec
    with connect(pipeline, worker.name) as transport:
        transport.topology.declare(spec.input_queues())
        while not (destination.subscribers and transport.locks.acquire(spec.name)):
            if destination.subscribers:
                worker.standing_by("another process is serving a client of this destination")
            else:
                worker.working()
            _pause(destination, worker)
            transport.check()
        # Twice a batch, so that the next one arrives while the client works on this one.
        subscription = transport.subscribe(spec.input_queues(), prefetch=2 * MOST_EVENTS)
        worker.unacknowledged = subscription.unacknowledged
        destination.attach(subscription, Outlet(transport, spec.name, worker))
        try:
            while destination.subscribers and destination.is_attached:
                worker.working()
                _pause(destination, worker)
                subscription.take(0, 0)  # raises if it has failed
        finally:
            destination.detach()


def _pause(destination: CanalDestination, worker: Worker) -> None:
    with destination.changed:
        destination.changed.wait(_LOOK_SECONDS)
    worker.sleep(0)
