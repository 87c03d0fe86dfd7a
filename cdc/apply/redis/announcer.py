"""Tells of changes on a Redis channel."""

from contextlib import closing

from cdc.apply import metrics
from cdc.apply.consume import Batch, Consumer
from cdc.apply.redis.client import RedisClient
from cdc.apply.redis.spec import PublishConsumerSpec
from cdc.config.declarations import Pipeline
from cdc.worker import Worker

_PUBLISH = "for i = 2, #ARGV do redis.call('PUBLISH', ARGV[1], ARGV[i]) end"


class Announcer(Consumer):
    def __init__(self, spec: PublishConsumerSpec, pipeline: Pipeline, worker: Worker) -> None:
        super().__init__(spec, pipeline, worker)
        self._channel = spec.publish

    def run(self) -> None:
        with closing(RedisClient(self.pipeline.settings.redis)) as self._client:
            super().run()

    def handle(self, batch: Batch) -> None:
        bodies = list(batch.keys())
        with self._client.commands() as client:
            client.eval(_PUBLISH, 0, self._channel, *bodies)  # a cluster's pipeline refuses PUBLISH
        metrics.KEYS.labels(self.name).inc(len(bodies))
