"""What waits in the pipeline's queues."""

from cdc.broker.link import Connection
from cdc.broker.topology import Topology
from cdc.config.declarations import Pipeline
from cdc.errors import CdcError
from cdc.ops.status.report import Broker, Queue


class BacklogGauge:
    """Keeps its connection between readings. One thread at a time may use it."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._link: Connection | None = None
        self._topology: Topology | None = None

    def close(self) -> None:
        if self._link:
            self._link.close()
        self._link = self._topology = None

    def unanswered(self) -> Broker:
        return Broker(problem="RabbitMQ is slow to answer.")

    def read(self) -> Broker:
        try:
            if not (self._topology and self._link and not self._link.failure):
                self.close()
                self._link = Connection(self._pipeline.settings.rabbitmq, "status")
                self._topology = Topology(self._link, self._pipeline)
            inspect = self._topology.inspect
            queues = [Queue(name, *(inspect(name) or (None, None))) for name in self._pipeline.queues()]
            dead_letters, _ = inspect(self._topology.dead_letters) or (0, 0)
        except CdcError as error:
            self.close()
            return Broker(problem=error.message)
        return Broker(queues=queues, dead_letters=dead_letters)
