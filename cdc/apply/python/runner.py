"""Calls a Python consumer, and decides from what it raises whether to wait or to park an item."""

import traceback
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from cdc.apply import metrics
from cdc.apply.consume import Batch, Consumer
from cdc.apply.python.change_feed import read_change
from cdc.apply.python.outages import is_outage
from cdc.apply.python.signals import Reject, Retry
from cdc.apply.python.spec import PythonConsumerSpec
from cdc.broker.dead_letters import DeadLetter
from cdc.broker.inbox import Delivery
from cdc.config.declarations import Pipeline
from cdc.errors import OutageError
from cdc.listeners.python.plugins import failing_line, without_data
from cdc.worker import Worker

_PAUSES_SECONDS = (0.1, 0.2, 0.4, 0.8)


class _Item(NamedTuple):
    make: Callable[[], object]  # anew for each call: a function may change the rows that it gets
    deliveries: list[Delivery]


class Runner(Consumer):
    def __init__(self, spec: PythonConsumerSpec, pipeline: Pipeline, worker: Worker) -> None:
        super().__init__(spec, pipeline, worker)
        self._spec = spec
        self.batch_size = spec.batch_size
        self.one_active_worker = not spec.parallel

    def handle(self, batch: Batch) -> None:
        if items := self._items(batch):
            self._deliver(items, batch)

    def _items(self, batch: Batch) -> list[_Item]:
        if not self._spec.takes_changes:
            return [_Item(partial(str, key), deliveries) for key, deliveries in batch.keys().items()]
        items = []
        for delivery in batch.deliveries:
            try:
                items.append(_Item(read_change(delivery.body), [delivery]))
            except (ValueError, TypeError, RecursionError) as error:
                problem = "not a change that cdc can read"
                batch.dead.append(DeadLetter.of_unreadable(delivery, self.name, problem, error))
        return items

    def _deliver(self, items: list[_Item], batch: Batch) -> None:
        """Halves a batch that fails, keeping its order, until the item at fault stands alone."""
        error = self._call(items)
        if error and len(items) > 1:
            self._deliver(items[: len(items) // 2], batch)
            self._deliver(items[len(items) // 2 :], batch)
            return
        for pause in _PAUSES_SECONDS:
            if error and not isinstance(error, Reject):
                self.worker.sleep(pause)
                error = self._call(items)
        if error:
            summary = self._describe(error, _text_in_source(error))
            reason = self._describe(error, str(error)) if isinstance(error, Reject) else summary
            batch.reject(items[0].deliveries, reason, summary)

    def _call(self, items: list[_Item]) -> BaseException | None:
        self.worker.sleep(0)
        try:
            self._spec.function([item.make() for item in items])
        except BaseException as error:  # such as asyncio's CancelledError; signals go to another thread
            if is_outage(error):
                hint = "The batch is tried again until it succeeds."
                raise OutageError(
                    "plugin", f"{self._describe(error, _text_in_source(error))}.", hint
                ) from None
            return error
        metrics.KEYS.labels(self.name).inc(len(items))
        return None

    def _describe(self, error: BaseException, said: str) -> str:
        place = failing_line(error, self._spec.origin.file)
        return f"{place}: consumer `{self.name}`: {said or f'it raised {without_data(error)}'}"


def _text_in_source(error: BaseException) -> str:
    """The text of a `Retry` or `Reject`, up to the first value that was put into it: that may be a row's."""
    if not isinstance(error, Reject | Retry):
        return ""
    text = str(error)
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    literals = [each for frame in frames[1:] for each in frame.f_code.co_consts if isinstance(each, str)]
    start = max(filter(text.startswith, literals), key=len, default="")
    return f"{start}..." if start and start != text else start
