"""Calls a URL once for each distinct key of a batch. Only a 2xx answer, or one in `accept`, is done."""

from urllib.parse import quote

from cdc.apply import metrics
from cdc.apply.consume import Batch, Handler
from cdc.apply.http.endpoint import Endpoint, RequestRefusedError
from cdc.apply.http.spec import HttpConsumerSpec
from cdc.config.declarations import Pipeline
from cdc.config.spelling import respelt
from cdc.config.template import Slot
from cdc.errors import OutageError
from cdc.worker import Worker

# These blame the key. Others, such as 401 and 404, may be the server's set-up, which a person will fix.
_KEY_REFUSED = {400, 410, 414, 422}
_FAILURES_PER_BATCH = 3


class HttpHandler(Handler):
    one_active_worker = True

    def __init__(self, spec: HttpConsumerSpec, pipeline: Pipeline, worker: Worker) -> None:
        super().__init__(spec, pipeline, worker)
        self._spec = spec
        self._endpoint = Endpoint(spec, spec.url.address, worker, _KEY_REFUSED)

    def close(self) -> None:
        self._endpoint.close()

    def handle(self, batch: Batch) -> None:
        failures: list[tuple[str, OutageError]] = []
        keys = {key: deliveries for key, deliveries in batch.keys().items() if self._spec.shard.holds(key)}
        for key, deliveries in keys.items():
            self.worker.sleep(0)
            if len(failures) == _FAILURES_PER_BATCH:
                # A struggling server is spared the rest. They go first next time.
                batch.postpone(deliveries, failures[-1][1])
                continue
            try:
                self._call(key)
                metrics.KEYS.labels(self.name).inc()
            except RequestRefusedError as refusal:
                batch.reject(deliveries, str(refusal))
            except OutageError as outage:
                failures.append((key, outage))
        for key, failure in failures:
            batch.postpone(keys[key], failure)

    def _call(self, key: str) -> None:
        url = self._spec.url
        if spelling := Slot.parse(url.target.name).spelling:
            key = respelt(key, spelling)
        if key in (".", "..") and "?" not in url.target.prefix:
            raise RequestRefusedError(
                f"`{key}` cannot stand in a URL's path: servers read it as a folder, even encoded"
            )
        self._endpoint.call(self._spec.method, url.target.fill(quote(key, safe="")))
