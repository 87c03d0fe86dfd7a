"""POSTs changes as JSON arrays, one request at a time, so that they arrive in commit order."""

from collections.abc import Iterator

from cdc.apply import metrics
from cdc.apply.bisection import bisect
from cdc.apply.consume import Batch, Handler
from cdc.apply.http.endpoint import Endpoint, RequestRefusedError
from cdc.apply.http.spec import WebhookSpec
from cdc.config.declarations import Pipeline
from cdc.record import Delivery
from cdc.worker import Worker

# These blame the body. Others, such as 401 and 404, may be the server's set-up, which a person will fix.
_BODY_REFUSED = {400, 413, 422}
_BODY_BYTES = 1_000_000  # under nginx's default limit


class WebhookHandler(Handler):
    one_active_worker = True

    def __init__(self, spec: WebhookSpec, pipeline: Pipeline, worker: Worker) -> None:
        super().__init__(spec, pipeline, worker)
        self.batch_size, self._target = spec.batch_size, spec.url.target
        self._endpoint = Endpoint(spec, spec.url.address, worker, _BODY_REFUSED)
        # After an outage the same list comes again. What the server has answered is not sent twice.
        self._deliveries: list[Delivery] = []
        self._answered = 0
        self._refused: list[tuple[Delivery, str]] = []

    def close(self) -> None:
        self._endpoint.close()

    def handle(self, batch: Batch) -> None:
        if batch.deliveries is not self._deliveries:
            self._deliveries, self._answered, self._refused = batch.deliveries, 0, []
        for request in _requests(batch.deliveries[self._answered :]):
            for count in bisect(request, self._post, self._give_up, RequestRefusedError):
                self._answered += count
        for delivery, reason in self._refused:
            batch.reject([delivery], reason)
        self._deliveries = []

    def _post(self, deliveries: list[Delivery]) -> list[int]:
        self.worker.sleep(0)
        self._endpoint.call("POST", self._target, b"[%b]" % b",".join(each.body for each in deliveries))
        metrics.KEYS.labels(self.name).inc(len(deliveries))
        return [len(deliveries)]

    def _give_up(self, delivery: Delivery, refusal: RequestRefusedError) -> list[int]:
        self._refused.append((delivery, str(refusal)))
        return [1]


def _requests(deliveries: list[Delivery]) -> Iterator[list[Delivery]]:
    start = size = 0
    for index, delivery in enumerate(deliveries):
        size += len(delivery.body) + 1
        if size > _BODY_BYTES and index > start:
            yield deliveries[start:index]
            start, size = index, len(delivery.body) + 1
    yield deliveries[start:]
