"""`[view.NAME]` with `redis`, and `[consumer.NAME]` with `delete` or `publish`."""

from abc import abstractmethod
from typing import Annotated, Literal, Self

from pydantic import Field, PlainValidator, SecretStr, model_validator

from cdc.apply.views.spec import ViewSpec
from cdc.config.address import Address
from cdc.config.declarations import ChangeFilter, ConsumerSpec, ListenerSpec
from cdc.config.model import OneOrMore, Seconds
from cdc.config.settings import HostAndPort, Several, url_with
from cdc.config.template import KeyTemplate, split_template
from cdc.transport.sinks import SinkSection


class RedisSettings(SinkSection):
    SECTION = "redis"
    EXAMPLE_URL = "redis://127.0.0.1:6379/0"
    SINK = "cdc.apply.redis.streams:StreamSink"

    url: Annotated[Address, url_with(redis=6379, rediss=6379)]
    cluster: bool = False
    # With sentinels, the URL's host is the name of the master.
    sentinels: Several[HostAndPort] = ()
    sentinel_password: SecretStr | None = None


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


class PublishConsumerSpec(RedisConsumerSpec):
    publish: str = Field(min_length=1)
    body: OneOrMore[str] = Field(min_length=1)

    def bodies(self) -> tuple[str, ...]:
        return self.body
