"""Copies deliveries to the end of a queue, so that the originals can be acknowledged."""

from collections.abc import Sequence
from typing import Self

from cdc.broker.inbox import Delivery
from cdc.broker.link import Connection
from cdc.broker.publisher import Blocked, Publisher
from cdc.config.settings import RabbitMQSettings
from cdc.record import Destination, Record
from cdc.worker import beat

_WAKE_SECONDS = 1
_TO_NO_QUEUE = Record(Destination("", may_drop=True), b"", "probe")


class Copier:
    """Has a connection of its own, as the broker reads no acknowledgements on one that it has blocked."""

    def __init__(self, settings: RabbitMQSettings) -> None:
        self._link = Connection(settings, "copy")

    def __enter__(self) -> Self:
        """Raises `Blocked` while the broker has an alarm, which it tells only those who publish."""
        try:
            self.publisher = Publisher(self._link)
            for _ in range(2):  # the first still gets through
                self.publisher.publish([_TO_NO_QUEUE])
                while not (self._link.blocked_by or self._is_confirmed()):
                    pass
            if self._link.blocked_by:
                raise Blocked(self._link)
        except BaseException:
            self._link.close()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._link.close()

    def copy(self, deliveries: Sequence[Delivery], queue: str) -> None:
        """Waits for the confirms however long they take: the originals may not survive being given back."""
        self.publisher.forward(deliveries, queue)
        while not self._is_confirmed():
            pass

    def _is_confirmed(self) -> bool:
        beat()
        return self.publisher.wait(self.publisher.sent, _WAKE_SECONDS)
