"""Consumers written in Python."""

from typing import TYPE_CHECKING

from cdc.apply.backend import Backend, Kind
from cdc.apply.python.spec import PythonConsumerSpec
from cdc.config.declarations import Pipeline
from cdc.worker import Worker

if TYPE_CHECKING:
    from cdc.apply.consume import Handler


class PythonBackend(Backend):
    kinds = (Kind("plugin", None, PythonConsumerSpec),)

    def handler(self, spec: PythonConsumerSpec, pipeline: Pipeline, worker: Worker) -> "Handler":
        from cdc.apply.python.handler import PythonHandler

        return PythonHandler(spec, pipeline, worker)
