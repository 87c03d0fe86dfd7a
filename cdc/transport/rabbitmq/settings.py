"""`[rabbitmq]`."""

from typing import Annotated, Literal

from pydantic import ByteSize, Field

from cdc.config.address import Address
from cdc.config.settings import Section, Several, url_with


class RabbitMQSettings(Section):
    SECTION = "rabbitmq"
    EXAMPLE_URL = "amqp://guest:guest@127.0.0.1:5672/%2F"

    url: Several[Annotated[Address, url_with(amqp=5672, amqps=5671)]] = Field(min_length=1)
    queue_type: Literal["classic", "quorum"] | None = None
    max_message_size: ByteSize = Field(default=ByteSize(16 << 20), ge=1024)

    @property
    def addresses(self) -> list[Address]:
        return [self._with_password(url) for url in self.url]
