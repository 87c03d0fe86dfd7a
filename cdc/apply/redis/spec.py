"""`[view.NAME]` with `redis`, and `[consumer.NAME]` with `delete` or `publish`."""

from abc import abstractmethod
from typing import Annotated, Literal, Self

from pydantic import Field, PlainValidator, SecretStr, model_validator

from cdc.config.address import Address
from cdc.config.declarations import ChangeFilter, ConsumerSpec, ListenerSpec
from cdc.config.model import OneOrMore, Seconds
from cdc.config.settings import HostAndPort, Several, url_with
from cdc.config.template import KeyTemplate, Template, split_template
from cdc.config.views import ViewSpec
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
    redis: Annotated[Template, PlainValidator(Template.parse)]
    shape: Literal["rows", "row", "value", "hash", "set", "list", "sorted_set"] = "rows"
    ttl: Seconds | None = None
    on_demand: bool = False

    @model_validator(mode="after")
    def _check_template(self) -> Self:
        if not self.is_collection:
            self.check_naming("redis")
        elif self.ttl or self.on_demand:
            raise ValueError("is one collection for all keys, so no key can have a `ttl` or be `on_demand`")
        if not self.redis.prefix:
            raise ValueError(
                f'needs text before the key in `redis`, as in "{self.name}:{{{self.redis.slots[0].name}}}": '
                "that is how it tells its own Redis keys from others"
            )
        return self

    @property
    def is_collection(self) -> bool:
        """One Redis key, to which each of the view's keys gives its members."""
        return bool(self.parameters) and not self.redis.slots and self.shape in ("set", "sorted_set")

    @property
    def holds_one_row(self) -> bool:
        return self.shape in ("row", "value", "hash")

    def naming(self) -> Template:
        return self.redis

    def destination(self) -> str:
        return f"the Redis key{'s' * bool(self.redis.slots)} `{self.redis.pattern('*')}`"

    def _entries_depend_on(self) -> tuple[object, ...]:
        return *super()._entries_depend_on(), self.redis.pattern("{}"), self.shape, self.ttl, self.on_demand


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
