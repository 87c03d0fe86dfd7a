"""Calls a URL once for each distinct key of a batch. Only a 2xx answer, or one in `accept`, is done."""

import time
from urllib.parse import quote

import httpx

from cdc.apply import metrics
from cdc.apply.consume import Batch, Handler
from cdc.apply.http.client import describe_failure, open_client
from cdc.apply.http.spec import HttpConsumerSpec
from cdc.config.declarations import Pipeline
from cdc.config.settings import ServerSettings
from cdc.errors import OutageError
from cdc.worker import Worker

# These blame the key. Others, such as 401 and 404, may be the server's set-up, which a person will fix.
_KEY_REFUSED = {400, 410, 414, 422}
_FAILURES_PER_BATCH = 3


class _KeyRefusedError(Exception):
    pass


class HttpHandler(Handler):
    one_active_worker = True

    def __init__(self, spec: HttpConsumerSpec, pipeline: Pipeline, worker: Worker) -> None:
        super().__init__(spec, pipeline, worker)
        self._spec = spec
        headers = {name: value.get_secret_value() for name, value in spec.headers.items()}
        self._client = open_client(
            spec.url.address, ServerSettings(ca_file=spec.ca_file), spec.timeout, headers
        )

    def close(self) -> None:
        self._client.close()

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
            except _KeyRefusedError as refusal:
                batch.reject(deliveries, str(refusal))
            except OutageError as outage:
                failures.append((key, outage))
        for key, failure in failures:
            batch.postpone(keys[key], failure)

    def _call(self, key: str) -> None:
        url = self._spec.url
        if key in (".", "..") and "?" not in url.target.prefix:
            raise _KeyRefusedError(
                f"`{key}` cannot stand in a URL's path: servers read it as a folder, even encoded"
            )
        server = f"{url.address.scheme}://{url.address}"
        hint = f"Check that server, and `url` in {self._spec.origin.file}."
        deadline = time.monotonic() + self._spec.timeout
        try:
            # Streamed, so that a reply of any size costs no memory.
            with self._client.stream(
                self._spec.method, server + url.target.fill(quote(key, safe=""))
            ) as reply:
                for _ in reply.iter_raw():
                    self.worker.sleep(0)
                    if time.monotonic() > deadline:
                        raise httpx.ReadTimeout("its reply does not end")
        except httpx.RequestError as error:
            raise OutageError("http", f"{server} does not answer: {describe_failure(error)}.", hint) from None
        if reply.status_code in self._spec.accept:
            return
        # Not the server's own phrase, which may quote a row.
        phrase = httpx.codes.get_reason_phrase(reply.status_code)
        answer = f"{server} answered {reply.status_code} {phrase}".rstrip()
        if reply.status_code in _KEY_REFUSED:
            raise _KeyRefusedError(answer)
        if not reply.is_success:
            raise OutageError("http", f"{answer}.", hint)
