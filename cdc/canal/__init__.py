"""Canal's TCP protocol, served from a queue: a client's ack is the broker's ack."""

from typing import TYPE_CHECKING

from cdc.apply.backend import Backend, Kind
from cdc.canal.spec import CanalSpec
from cdc.config.declarations import Pipeline
from cdc.worker import Worker

if TYPE_CHECKING:
    pass


class CanalBackend(Backend):
    kinds = (Kind("canal", None, CanalSpec),)

    def run(self, spec: CanalSpec, pipeline: Pipeline, worker: Worker) -> None:
        from cdc.canal.port import offering
        from cdc.canal.supply import supply

        with offering(spec) as destination:
            supply(destination, pipeline, worker)
