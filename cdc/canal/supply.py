"""Keeps a destination joined to its queue. Its clients see an outage only as empty batches."""

from contextlib import suppress
from functools import partial

from cdc.broker.dead_letters import DeadLetter
from cdc.broker.inbox import Delivery
from cdc.broker.link import Connection
from cdc.broker.publisher import Publisher
from cdc.broker.redelivery import subscribe
from cdc.broker.topology import Topology
from cdc.canal.destination import MOST_EVENTS, Destination
from cdc.config.declarations import Pipeline
from cdc.errors import CdcError, Stopped
from cdc.worker import Worker

_LOOK_SECONDS = 0.25


def supply(destination: Destination, pipeline: Pipeline, worker: Worker) -> None:
    """Returns when the job is told to stop."""
    with suppress(Stopped):
        while True:
            worker.outlast_outages(partial(_supply_while_subscribed, destination, pipeline, worker))


def _supply_while_subscribed(destination: Destination, pipeline: Pipeline, worker: Worker) -> None:
    # With no client nothing is taken: the broker would tire of waiting for the ack, and the port of
    # another process may have one.
    spec = destination.spec
    with Connection(pipeline.settings.rabbitmq, worker.name) as link:
        topology = Topology(link, pipeline)
        topology.declare(spec.input_queues())
        while not (destination.subscribers and topology.claim(spec.name)):
            if destination.subscribers:
                worker.standing_by("another process is serving a client of this destination")
            else:
                worker.working()
            _pause(destination, worker)
            link.wait(lambda: False, 0)  # raises if it has failed
        publisher = Publisher(link)

        def park(delivery: Delivery, error: Exception) -> None:
            letter = DeadLetter.of_unreadable(
                delivery, spec.name, "not an event that the port can read", error
            )
            publisher.publish_and_wait([letter.parked(pipeline.settings.name)])
            worker.report(
                CdcError(f"Parked a message as a dead letter: {letter.summary}", "See `cdc dead list`.")
            )

        # Twice a batch, so that the next one arrives while the client works on this one.
        inbox = subscribe(link, spec.input_queues(), prefetch=2 * MOST_EVENTS)
        destination.attach(inbox, park)
        try:
            while destination.subscribers and destination.is_attached:
                worker.working()
                _pause(destination, worker)
                inbox.take(0, 0)  # raises if it has failed
        finally:
            destination.detach()


def _pause(destination: Destination, worker: Worker) -> None:
    with destination.changed:
        destination.changed.wait(_LOOK_SECONDS)
    worker.sleep(0)
