"""A consumer's server. Only a 2xx answer, or one in `accept`, is done."""

import time
from collections.abc import Collection

import httpx

from cdc.apply.http.client import describe_failure, open_client
from cdc.apply.http.spec import EndpointSpec
from cdc.config.address import Address
from cdc.config.settings import ServerSettings
from cdc.errors import OutageError
from cdc.worker import Worker


class RequestRefusedError(Exception):
    """Sending the same again cannot help."""


class Endpoint:
    """`refusals` are the statuses that blame a request. Any other failure is an outage."""

    def __init__(
        self, spec: EndpointSpec, address: Address, worker: Worker, refusals: Collection[int]
    ) -> None:
        self._spec, self._worker, self._refusals = spec, worker, refusals
        self._server = f"{address.scheme}://{address}"
        headers = {name: value.get_secret_value() for name, value in spec.headers.items()}
        self._client = open_client(address, ServerSettings(ca_file=spec.ca_file), spec.timeout, headers)

    def close(self) -> None:
        self._client.close()

    def call(self, method: str, target: str, json: bytes | None = None) -> None:
        server, hint = self._server, f"Check that server, and `url` in {self._spec.origin.file}."
        headers = (
            {"Content-Type": self._client.headers.get("Content-Type", "application/json")} if json else {}
        )
        deadline = time.monotonic() + self._spec.timeout
        try:
            # Streamed, so that a reply of any size costs no memory.
            with self._client.stream(method, server + target, content=json, headers=headers) as reply:
                for _ in reply.iter_raw():
                    self._worker.sleep(0)
                    if time.monotonic() > deadline:
                        raise httpx.ReadTimeout("its reply does not end")
        except httpx.RequestError as error:
            raise OutageError("http", f"{server} does not answer: {describe_failure(error)}.", hint) from None
        if reply.status_code in self._spec.accept:
            return
        # Not the server's own phrase, which may quote a row.
        phrase = httpx.codes.get_reason_phrase(reply.status_code)
        answer = f"{server} answered {reply.status_code} {phrase}".rstrip()
        if reply.status_code in self._refusals:
            raise RequestRefusedError(answer)
        if not reply.is_success:
            raise OutageError("http", f"{answer}.", hint)
