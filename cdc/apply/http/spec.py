"""`[consumer.NAME]` with `url`: for the keys in `queues`, or for the changes of a `table`."""

import re
import zlib
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, PlainValidator, SecretStr

from cdc.config.address import Address, parse_url
from cdc.config.declarations import (
    BrokerName,
    CanalOptions,
    ConsumerSpec,
    Decimals,
    Format,
    ListenerSpec,
    Selection,
)
from cdc.config.model import LocalPath, OneOrMore, Seconds
from cdc.config.template import KeyTemplate


class UrlTemplate:
    """A URL with `{name}` in its path or query. The server's address never depends on a key."""

    def __init__(self, text: object) -> None:
        whole = KeyTemplate.parse(text)
        scheme, separator, rest = whole.prefix.strip().partition("://")
        credentials, at, location = rest.partition("?")[0].rpartition("@")
        if "/" not in location or "#" in rest[len(credentials) :]:
            raise ValueError("needs its {name} in the path or query, as in http://host/path?id={id}")
        server = f"{credentials}{at}{location.partition('/')[0]}"
        self.address: Address = parse_url(f"{scheme}{separator}{server}", {"http": 80, "https": 443})
        self.target = KeyTemplate(rest.removeprefix(server), whole.name, whole.suffix.strip())


def _check_headers(headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
    for name, value in headers.items():
        if not (
            re.fullmatch(r"[\w-]+", name, re.ASCII)
            and re.fullmatch("[!-~]([ -~]*[!-~])?", value.get_secret_value())
        ):
            raise ValueError(
                f"has {name!r}, whose name or value is not one line of ASCII with no space at its ends"
            )
    return headers


@dataclass(frozen=True)
class Shard:
    """The keys that a routing layer sends to one of `count` servers."""

    number: int
    count: int

    @classmethod
    def parse(cls, text: object) -> "Shard":
        found = re.fullmatch(r"\s*([0-9]{1,6})\s*/\s*([0-9]{1,6})\s*", str(text))
        if not found or int(found[1]) >= int(found[2]):
            raise ValueError(f'is {text!r}; it needs a number from 0 and a count, such as "0/2" or "1/2"')
        return cls(int(found[1]), int(found[2]))

    def holds(self, key: str) -> bool:
        return zlib.crc32(key.encode()) % self.count == self.number


class EndpointSpec(ConsumerSpec):
    headers: Annotated[dict[str, SecretStr], AfterValidator(_check_headers)] = Field(default_factory=dict)
    accept: OneOrMore[Annotated[int, Field(ge=300, le=499)]] = ()
    timeout: Seconds = 10
    ca_file: LocalPath | None = None


class HttpConsumerSpec(EndpointSpec):
    queues: OneOrMore[BrokerName] = Field(min_length=1)
    url: Annotated[UrlTemplate, PlainValidator(UrlTemplate)]
    method: Literal["GET", "POST", "PUT", "DELETE", "PURGE"] = "GET"
    shard: Annotated[Shard, PlainValidator(Shard.parse)] = Shard(0, 1)

    def input_queues(self) -> list[str]:
        return list(self.queues)


class FixedUrl:
    """Its path and query may be a secret, so only its address is ever shown."""

    def __init__(self, text: object) -> None:
        found = re.fullmatch(r"([^/]*//(?:[^/?]*@)?[^/?]*)(.*)", str(text).strip(), re.DOTALL)
        self.address: Address = parse_url(found[1] if found else text, {"http": 80, "https": 443})
        self.target = found[2] if found else ""
        if re.search(r"[{}#\x00-\x20\x7f]", self.target):
            raise ValueError(
                "has a space, `#` or a {name}; with `table` it is fixed, and changes go in the body"
            )


class WebhookSpec(EndpointSpec, Selection, CanalOptions):
    """POSTs a table's changes, which it hears of through a listener of its own."""

    url: Annotated[FixedUrl, PlainValidator(FixedUrl)]
    format: Format = "json"
    decimals: Decimals = "precise"
    batch_size: int = Field(default=500, ge=1, le=1000)

    def input_queues(self) -> list[str]:
        return [self.private_queue()]

    def own_listeners(self) -> list[ListenerSpec]:
        keys = self.given((*Selection.model_fields, *CanalOptions.model_fields, "decimals"))
        return [
            self.own_listener(ListenerSpec, "changes", queue=self.private_queue(), format=self.format, **keys)
        ]
