"""`[view.NAME]` with `redis`, and `[consumer.NAME]` with `delete` or `publish`."""

from abc import abstractmethod
from contextlib import closing
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field, PlainValidator, model_validator

from cdc.apply.template import KeyTemplate
from cdc.apply.views.spec import ViewSpec
from cdc.config.declarations import ChangeFilter, ConsumerSpec, ListenerSpec, Pipeline
from cdc.config.model import OneOrMore, Seconds
from cdc.config.template import split_template
from cdc.worker import Worker

if TYPE_CHECKING:
    from cdc.apply.redis.target import RedisTarget
    from cdc.apply.views.query import ViewQuery


class RedisViewSpec(ViewSpec):
    redis: Annotated[KeyTemplate, PlainValidator(KeyTemplate.parse)]
    shape: Literal["rows", "row", "value"] = "rows"
    ttl: Seconds | None = None
    on_demand: bool = False

    @model_validator(mode="after")
    def _check_template(self) -> Self:
        if self.redis.name.lower() != self.key.lower():
            raise ValueError(f"has {{{self.redis.name}}} in `redis`; it needs its key there, {{{self.key}}}")
        if not self.redis.prefix:
            raise ValueError(
                f'needs text before the key in `redis`, as in "{self.name}:{{{self.key}}}": '
                "that is how it tells its own Redis keys from others"
            )
        return self

    def destination(self) -> str:
        return f"the Redis keys `{self.redis.fill('*')}`"

    def _entries_depend_on(self) -> tuple[object, ...]:
        return *super()._entries_depend_on(), self.redis.fill("{}"), self.shape, self.ttl, self.on_demand

    def open_target(self, pipeline: Pipeline, source: "ViewQuery") -> "RedisTarget":
        from cdc.apply.redis.target import RedisTarget

        return RedisTarget(self, pipeline, source.field_names)


class RedisConsumerSpec(ConsumerSpec, ChangeFilter):
    """Acts in Redis on a table's changes, which it hears of through listeners of its own."""

    @abstractmethod
    def bodies(self) -> tuple[str, ...]:
        """Templates over a row's columns. A change sends a message for each."""

    def input_queues(self) -> list[str]:
        return [self.private_queue()]

    def own_listeners(self) -> list[ListenerSpec]:
        changes = self.given(ChangeFilter.model_fields)
        return [
            self.own_listener(
                ListenerSpec, f"key{number}", **changes, queue=self.private_queue(), body=template
            )
            for number, template in enumerate(self.bodies(), 1)
        ]

    def probe(self, pipeline: Pipeline) -> None:
        from cdc.apply.redis.client import RedisClient

        with closing(RedisClient(pipeline.settings.redis)) as client:
            client.ping()


class DeleteConsumerSpec(RedisConsumerSpec):
    """Drops what an application has cached in Redis. Each message is the name of a Redis key."""

    delete: OneOrMore[str] = Field(min_length=1)
    members: OneOrMore[Annotated[KeyTemplate, PlainValidator(KeyTemplate.parse)]] = ()
    member_format: Literal["text", "json", "java"] = "text"

    @model_validator(mode="after")
    def _check_templates(self) -> Self:
        for template in self.delete:
            fields, _ = split_template(template)
            if fields and not fields[0][0]:
                raise ValueError(
                    f"needs text before the value in {template!r}, or a row could name any Redis key"
                )
        return self

    def bodies(self) -> tuple[str, ...]:
        return self.delete

    def run(self, pipeline: Pipeline, worker: Worker) -> None:
        from cdc.apply.redis.deleter import Deleter
        from cdc.apply.redis.members import MemberDeleter

        (MemberDeleter if self.members else Deleter)(self, pipeline, worker).run()


class PublishConsumerSpec(RedisConsumerSpec):
    publish: str = Field(min_length=1)
    body: OneOrMore[str] = Field(min_length=1)

    def bodies(self) -> tuple[str, ...]:
        return self.body

    def run(self, pipeline: Pipeline, worker: Worker) -> None:
        from cdc.apply.redis.announcer import Announcer

        Announcer(self, pipeline, worker).run()
