"""Redis as a target. `spec` is light; the other modules import the client library."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from typing import TYPE_CHECKING, Any

from cdc.apply.backend import Backend, Kind
from cdc.apply.redis.spec import (
    DeleteConsumerSpec,
    PublishConsumerSpec,
    RedisConsumerSpec,
    RedisSettings,
    RedisViewSpec,
)
from cdc.config.declarations import ConsumerSpec, Pipeline
from cdc.findings import Finding
from cdc.worker import Worker

if TYPE_CHECKING:
    from falcon import App

    from cdc.apply.consume import Handler
    from cdc.apply.views.query import ViewQuery
    from cdc.apply.views.target import Target


class RedisBackend(Backend):
    section, title = RedisSettings, "Redis"
    kinds = (
        Kind("view", "redis", RedisViewSpec),
        Kind("consumer", "delete", DeleteConsumerSpec),
        Kind("consumer", "publish", PublishConsumerSpec),
    )

    def target(self, spec: RedisViewSpec, pipeline: Pipeline, query: "ViewQuery") -> "Target":
        from cdc.apply.redis.target import RedisTarget

        return RedisTarget(spec, pipeline, query.field_names)

    def handler(self, spec: RedisConsumerSpec, pipeline: Pipeline, worker: Worker) -> "Handler":
        from cdc.apply.redis.handlers import handler_for

        return handler_for(spec)(spec, pipeline, worker)

    def probe(self, spec: ConsumerSpec, pipeline: Pipeline) -> None:
        from cdc.apply.redis.client import RedisClient

        super().probe(spec, pipeline)
        if isinstance(spec, RedisConsumerSpec):
            with closing(RedisClient(pipeline.settings.section(RedisSettings))) as client:
                client.ping()

    def findings(self, pipeline: Pipeline) -> Iterator[Finding]:
        from cdc.apply.redis.checks import check_redis

        return check_redis(pipeline)

    def add_routes(self, app: "App[Any, Any]", pipeline: Pipeline, resources: ExitStack) -> None:
        from cdc.apply.redis.route import ViewRoute

        app.add_route("/views/{name}", resources.enter_context(closing(ViewRoute(pipeline, self.open_view))))
