"""The consumer that calls a URL for each key."""

from typing import TYPE_CHECKING

from cdc.apply.backend import Backend, Kind
from cdc.apply.http.spec import HttpConsumerSpec
from cdc.config.declarations import Pipeline
from cdc.worker import Worker

if TYPE_CHECKING:
    from cdc.apply.consume import Handler


class HttpBackend(Backend):
    kinds = (Kind("consumer", "url", HttpConsumerSpec),)

    def handler(self, spec: HttpConsumerSpec, pipeline: Pipeline, worker: Worker) -> "Handler":
        from cdc.apply.http.handler import HttpHandler

        return HttpHandler(spec, pipeline, worker)
