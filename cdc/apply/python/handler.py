"""Calls a Python consumer, and decides from what it raises whether to wait or to dead-letter an item."""

import traceback
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import tenacity

from cdc.apply import metrics
from cdc.apply.bisection import bisect
from cdc.apply.consume import Batch, Handler
from cdc.apply.python.errors import Reject, Retry, is_outage
from cdc.apply.python.spec import PythonConsumerSpec, read_change
from cdc.config.declarations import Pipeline
from cdc.errors import OutageError
from cdc.listeners.python.plugins import failing_line, without_data
from cdc.record import Delivery
from cdc.transport.dead_letters import DeadLetter
from cdc.worker import Worker

_ATTEMPTS, _FIRST_PAUSE_SECONDS = 5, 0.1


class _Item(NamedTuple):
    make: Callable[[], object]  # anew for each call: a function may change the rows that it gets
    deliveries: list[Delivery]


class _CallFailedError(Exception):
    def __init__(self, error: BaseException) -> None:
        self.error = error


class PythonHandler(Handler):
    def __init__(self, spec: PythonConsumerSpec, pipeline: Pipeline, worker: Worker) -> None:
        super().__init__(spec, pipeline, worker)
        self._spec = spec
        self.batch_size = spec.batch_size
        self.one_active_worker = not spec.parallel

    def handle(self, batch: Batch) -> None:
        for item, error in bisect(self._items(batch), self._call, self._retry, _CallFailedError):
            summary = self._describe(error, _text_in_source(error))
            reason = self._describe(error, str(error)) if isinstance(error, Reject) else summary
            batch.reject(item.deliveries, reason, summary)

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

    def _retry(self, item: _Item, failure: _CallFailedError) -> Iterator[tuple[_Item, BaseException]]:
        """Gives the item with its error, if it goes on failing."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_may_pass),
            wait=tenacity.wait_exponential(_FIRST_PAUSE_SECONDS),
            stop=tenacity.stop_after_attempt(_ATTEMPTS),
            sleep=self.worker.sleep,
            reraise=True,
        )
        try:
            for attempt in retrying:
                with attempt:
                    if attempt.retry_state.attempt_number == 1:
                        raise failure  # that attempt has been made
                    self._call([item])
        except _CallFailedError as last:
            yield item, last.error

    def _call(self, items: list[_Item]) -> tuple[()]:
        self.worker.sleep(0)
        try:
            self._spec.function([item.make() for item in items])
        except BaseException as error:  # such as asyncio's CancelledError; signals go to another thread
            if is_outage(error):
                hint = "The batch is tried again until it succeeds."
                raise OutageError(
                    "plugin", f"{self._describe(error, _text_in_source(error))}.", hint
                ) from None
            raise _CallFailedError(error) from None
        metrics.KEYS.labels(self.name).inc(len(items))
        return ()

    def _describe(self, error: BaseException, said: str) -> str:
        place = failing_line(error, self._spec.origin.file)
        return f"{place}: consumer `{self.name}`: {said or f'it raised {without_data(error)}'}"


def _may_pass(failure: BaseException) -> bool:
    return isinstance(failure, _CallFailedError) and not isinstance(failure.error, Reject)


def _text_in_source(error: BaseException) -> str:
    """The text of a `Retry` or `Reject`, up to the first value that was put into it: that may be a row's."""
    if not isinstance(error, Reject | Retry):
        return ""
    text = str(error)
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    literals = [each for frame in frames[1:] for each in frame.f_code.co_consts if isinstance(each, str)]
    start = max(filter(text.startswith, literals), key=len, default="")
    return f"{start}..." if start and start != text else start
