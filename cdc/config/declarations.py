"""What a listener file declares, and the pipeline that all the declarations make up."""

import re
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Final, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, Field, PlainValidator, model_validator

from cdc.config.model import Model, OneOrMore, validate
from cdc.config.names import ListedColumn
from cdc.config.names import TablePattern as TablePattern
from cdc.config.settings import Settings
from cdc.config.template import split_template
from cdc.errors import ConfigError
from cdc.record import MAX_NAME_BYTES, Destination, SinkKind

_NAME = re.compile(r"[\w-]{1,64}")
_PARTS_OF_THE_DAEMON = ("capture", "apply")
# What each tool uses unless it is told otherwise.
_ROUTING_KEYS = {"canal": "example", "maxwell": "{database}.{table}"}
_KEYS_OF_ONE_FORMAT = {
    "ddl": "canal",
    "time_zone": "canal",
    "decimals": "debezium",
    "tombstones": "debezium",
    "key_columns": "debezium",
}
# Each kind of destination, and the keys that only some kinds take.
_DESTINATION_KEYS = {
    "queue": {"partitions"},
    "exchange": {"exchange_type", "routing_key", "queues", "unroutable"},
    "topic": {"partitions", "partition_by", "key_columns"},
    "stream": {"max_length"},
}
# What a format's own tool can partition a topic by. The first is its default.
_PARTITIONINGS = {
    "maxwell": ("database", "table", "primary_key", "key"),
    "canal": ("none", "table", "primary_key"),
}
_NOT_IN_TOPICS = re.compile(r"[^A-Za-z0-9._-]")
_MAX_TOPIC_BYTES = 249


@dataclass(frozen=True)
class Origin:
    pipeline: str
    kind: str
    name: str
    file: Path
    line: int | None = None  # of a decorator

    def __str__(self) -> str:
        return f"{self.place}: {self.kind} `{self.name}`"

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}" if self.line else str(self.file)

    def check_name(self) -> None:
        if not _NAME.fullmatch(self.name) or self.name in _PARTS_OF_THE_DAEMON:
            raise ConfigError(
                f"{self} needs another name.",
                "Use up to 64 letters, digits, `_` and `-`; `capture` and `apply` are taken.",
            )
        if self.name == "dead" and self.kind != "listener":
            raise ConfigError(f"{self} needs another name.", "Its queue would be that of the dead letters.")


def _check_broker_name(name: str) -> str:
    if not 0 < len(name.encode()) <= 255 or name != name.strip():
        raise ValueError(f"is {name!r}; it needs 1 to 255 bytes, with no space at either end")
    return name


def _check_template(template: str) -> str:
    split_template(template)
    return template


def _check_route_template(template: str) -> str:
    for _, name in split_template(template)[0]:
        if name not in ("database", "table"):
            raise ValueError(f"has {{{name}}}; it can hold only {{database}} and {{table}}")
    return template


def _check_topic(template: str) -> str:
    fields, ending = split_template(template)
    if _NOT_IN_TOPICS.search("".join(text for text, _ in fields) + ending) or template in (".", ".."):
        raise ValueError(f"is {template!r}; Kafka needs a name of ASCII letters, digits, `.`, `_` and `-`")
    return template


def _as_time_zone(name: object) -> ZoneInfo:
    try:
        return name if isinstance(name, ZoneInfo) else ZoneInfo(str(name))
    except (KeyError, OSError, ValueError):
        raise ValueError(f'is {name!r}; it needs a time zone, such as "Asia/Shanghai" or "UTC"') from None


class NotNull(Enum):
    NOT_NULL = "NOT NULL"


NOT_NULL: Final = NotNull.NOT_NULL
Wanted = str | int | float | NotNull | None  # what a condition asks a column to be. None is NULL.


def _check_condition_value(value: object) -> Wanted:
    if isinstance(value, dict) and value.keys() == {"null"} and isinstance(value["null"], bool):
        return None if value["null"] else NOT_NULL
    if not isinstance(value, Wanted):
        raise ValueError(
            f"holds a {type(value).__name__}; a condition needs text in quotes, a number, "
            "{ null = true } or { null = false }"
        )
    return int(value) if isinstance(value, bool) else value


TableName = Annotated[TablePattern, PlainValidator(TablePattern.parse)]
BrokerName = Annotated[str, AfterValidator(_check_broker_name)]
RouteName = Annotated[BrokerName, AfterValidator(_check_route_template)]
ConditionValue = Annotated[Wanted, PlainValidator(_check_condition_value)]
Condition = Annotated[
    dict[str, Annotated[OneOrMore[ConditionValue], Field(min_length=1)]], Field(min_length=1)
]
ColumnList = Annotated[
    OneOrMore[Annotated[ListedColumn, PlainValidator(ListedColumn.parse)]], Field(min_length=1)
]
Template = Annotated[str, Field(min_length=1), AfterValidator(_check_template)]
TimeZone = Annotated[ZoneInfo, PlainValidator(_as_time_zone)]
Operation = Literal["insert", "update", "delete"]
Format = Literal["json", "canal", "maxwell", "debezium"]
Decimals = Literal["precise", "string", "double"]


class Declaration(Model):
    origin: Origin = Field(exclude=True)
    optional: bool = False

    @property
    def name(self) -> str:
        return self.origin.name

    def error(self, problem: str, hint: str | None = None) -> ConfigError:
        return ConfigError(f"{self.origin} {problem}", hint)

    def private_queue(self, *parts: str) -> str:
        return ".".join(("cdc", self.origin.pipeline, self.name, *parts))

    def is_private(self, queue: str) -> bool:
        return f"{queue}.".startswith(f"{self.private_queue()}.")

    def own_listener(self, model: "type[ListenerSpec]", part: str, **keys: object) -> "ListenerSpec":
        """A listener named `<name>.<part>`, from the keys of a `[listener]` section."""
        origin = replace(self.origin, name=f"{self.name}.{part}")
        keys = {**keys, "origin": origin, "optional": self.optional}
        return validate(model, keys, origin.file, f"{origin.kind}.{self.name}")

    def given(self, keys: Iterable[str]) -> dict[str, Any]:
        """Those of the keys that the user set, to hand on to another declaration."""
        return {key: getattr(self, key) for key in self.model_fields_set.intersection(keys)}


class ChangeFilter(Model):
    """Which changes count."""

    table: OneOrMore[TableName] = Field(min_length=1)
    on: OneOrMore[Operation] = Field(default=("insert", "update", "delete"), min_length=1)
    changed: OneOrMore[str] = ()
    where: Condition | None = None
    enters: Condition | None = None
    leaves: Condition | None = None

    @property
    def has_several_tables(self) -> bool:
        return len(self.table) > 1 or self.table[0].is_wildcard

    @property
    def conditions(self) -> list[tuple[str, tuple[Wanted, ...]]]:
        """Each column of `where`, `enters` and `leaves`, with its values."""
        return [each for keys in (self.where, self.enters, self.leaves) for each in (keys or {}).items()]

    @property
    def has_only_wildcards(self) -> bool:
        return all(pattern.is_wildcard for pattern in self.table)

    def watches(self, database: str, table: str) -> bool:
        return any(pattern.matches(database, table) for pattern in self.table)


class Selection(ChangeFilter):
    """Which changes count, and which of their columns may be sent."""

    columns: ColumnList | None = None
    exclude_columns: ColumnList | None = None

    @model_validator(mode="after")
    def _check_selection(self) -> Self:
        if self.enters and self.leaves:
            raise ValueError("has both `enters` and `leaves`; declare one for each")
        for listed in self.tables_in_column_lists:
            if not (listed.is_wildcard or self.watches(listed.database, listed.table)):
                raise ValueError(f"lists a column of {listed}, which is not among its tables")
        return self

    @property
    def has_column_lists(self) -> bool:
        return bool(self.columns or self.exclude_columns)

    @property
    def tables_in_column_lists(self) -> list[TablePattern]:
        """Each must exist: a misspelt one would withhold nothing."""
        listed = (*(self.columns or ()), *(self.exclude_columns or ()))
        return list(dict.fromkeys(column.table for column in listed if column.table))


class CanalOptions(Model):
    ddl: bool = True
    time_zone: TimeZone | None = None  # None is the machine's


class ListenerSpec(Declaration, Selection, CanalOptions):
    queue: BrokerName | None = None
    exchange: RouteName | None = None
    exchange_type: Literal["fanout", "direct", "topic"] = "fanout"
    routing_key: Annotated[str, AfterValidator(_check_route_template)] | None = None
    queues: OneOrMore[BrokerName] = ()
    unroutable: Literal["wait", "drop"] = "wait"
    topic: Annotated[RouteName, AfterValidator(_check_topic)] | None = None
    partitions: int | None = Field(default=None, ge=1, le=1024)
    partition_by: Literal["key", "primary_key", "table", "database", "none"] | None = None
    key_columns: OneOrMore[str] = ()
    stream: RouteName | None = None
    max_length: int | None = Field(default=None, ge=1, lt=1 << 63)
    body: Template | None = None
    format: Format | None = None
    decimals: Decimals = "precise"
    tombstones: bool | None = None  # by default, in a topic and nowhere else

    @model_validator(mode="after")
    def _check_destination(self) -> Self:
        kinds = [kind for kind in _DESTINATION_KEYS if getattr(self, kind) is not None]
        if len(kinds) != 1:
            raise ValueError("needs either `queue` or `exchange`, `topic` or `stream`, and only one of them")
        for key in sorted(self.model_fields_set - _DESTINATION_KEYS[kinds[0]]):
            if fitting := [kind for kind, keys in _DESTINATION_KEYS.items() if key in keys]:
                raise ValueError(
                    f"has `{key}`, which goes with `{'` or `'.join(fitting)}`, not with `{kinds[0]}`"
                )
        if self.queues and self.exchange_type == "direct" and "{" in self.routing_template:
            raise ValueError("binds `queues` to a direct exchange by a key that varies; use a topic exchange")
        if self.queues and not self.declares_exchange:
            raise ValueError("binds `queues` to an exchange whose name varies; name one exchange")
        if self.queues and self.unroutable == "drop":
            raise ValueError(
                'has `queues`, which get every message, so `unroutable = "drop"` could only lose some'
            )
        if self.partitions and self.queue and not self.format:
            raise ValueError("has `partitions`, which needs `queue` and `format`")
        if self.partitioning not in self._partitionings:
            choices = '", "'.join(self._partitionings)
            raise ValueError(f'has partition_by = "{self.partition_by}"; its messages can have "{choices}"')
        if self.format == "canal" and self.partitioning != "none" and not self.partitions:
            raise ValueError("has `partition_by`, which needs `partitions`, as canal.mq.partitionsNum")
        return self

    @model_validator(mode="after")
    def _check_content(self) -> Self:
        if (self.body is None) == (self.format is None):
            raise ValueError("needs either `body` or `format`, and not both")
        if self.has_column_lists and not self.format:
            raise ValueError(
                "has a list of columns, which goes with `format`; a `body` sends only what it names"
            )
        for key in self.given(_KEYS_OF_ONE_FORMAT):
            if self.dialect != _KEYS_OF_ONE_FORMAT[key]:
                raise ValueError(f'has `{key}`, which goes with format = "{_KEYS_OF_ONE_FORMAT[key]}"')
        if self.has_column_lists and self.given({"ddl"}) and self.ddl:
            raise ValueError(
                "has `ddl` and a list of columns; a statement could show a column that is withheld"
            )
        return self

    @property
    def dialect(self) -> str | None:
        """The format whose conventions it follows."""
        return self.format

    @property
    def is_contained(self) -> bool:
        """Whether it feeds only a view or a consumer, so that capture can go on if it breaks."""
        return self.origin.kind in ("view", "consumer")

    @property
    def sends_ddl(self) -> bool:
        return self.dialect == "canal" and self.ddl and not self.has_column_lists

    @property
    def names_columns(self) -> bool:
        return bool(self.body or self.changed or self.conditions or self.has_column_lists or self.key_columns)

    @property
    def declares_exchange(self) -> bool:
        return self.exchange is not None and "{" not in self.exchange

    @property
    def routing_template(self) -> str:
        return _ROUTING_KEYS.get(self.format or "", "") if self.routing_key is None else self.routing_key

    @property
    def binding_key(self) -> str:
        """What binds `queues` to the exchange, so that each gets every message."""
        return "#" if "{" in self.routing_template else self.routing_template

    @property
    def destination_queues(self) -> tuple[str, ...]:
        if self.queue and self.partitions:
            return tuple(f"{self.queue}.{number}" for number in range(self.partitions))
        return (self.queue,) if self.queue else self.queues

    @property
    def sink_kind(self) -> SinkKind | None:
        return "topic" if self.topic else "stream" if self.stream else None

    @property
    def partitioning(self) -> str:
        return self.partition_by or self._partitionings[0]

    @property
    def _partitionings(self) -> tuple[str, ...]:
        return _PARTITIONINGS.get(self.format or "", ("key", "table", "database", "none"))

    def expanded(self, template: str, database: str, table: str, most_bytes: int = MAX_NAME_BYTES) -> str:
        fields, ending = split_template(template)
        name = "".join(text + (table if field == "table" else database) for text, field in fields) + ending
        if len(name.encode()) > most_bytes:
            problem = f"makes over {most_bytes} bytes of `{template}` for {database}.{table}."
            raise self.error(problem, "Shorten it.")
        return name

    def sink_destination(self, database: str, table: str) -> Destination:
        if not self.topic:
            name = self.expanded(self.stream or "", database, table)
            return Destination(name, "stream", max_length=self.max_length)
        if self.format == "canal":
            database, table = database.lower(), table.lower()  # as in its dynamic topics
        # A statement about a whole database has no table.
        database, table = (_NOT_IN_TOPICS.sub("_", part or "_") for part in (database, table))
        name = self.expanded(self.topic, database, table, _MAX_TOPIC_BYTES)
        return Destination(name, "topic", partitions=self.partitions)

    def known_sink_destinations(self) -> list[Destination]:
        """Those whose names do not depend on what a wildcard matches."""
        fields = {field for _, field in split_template(self.topic or self.stream or "")[0]}
        exact = (each for each in self.table if not any("*" in getattr(each, field) for field in fields))
        return list(dict.fromkeys(self.sink_destination(each.database, each.table) for each in exact))


class ConsumerSpec(Declaration):
    """Anything that takes messages from queues: a view, a consumer, a Canal port."""

    @abstractmethod
    def input_queues(self) -> list[str]:
        """Every queue it reads."""

    def own_listeners(self) -> list[ListenerSpec]:
        """Listeners that exist only to feed it, and go when it goes."""
        return []

    def feed_queues(self) -> list[tuple[str, ...]]:
        """For a view: the queues of its own keys, and then those of each join's values."""
        return []

    def feed_numbers(self) -> dict[str, int]:
        """By queue. Capture and workers must agree, as a batch of keys names its feed by this number."""
        return {queue: number for number, queues in enumerate(self.feed_queues()) for queue in queues}

    def repair_queue(self) -> str | None:
        """Where capture says that changes to one of its tables were not row-logged, or were lost."""
        return None


@dataclass(frozen=True)
class Pipeline:
    settings: Settings
    listeners: list[ListenerSpec]  # with those that consumers bring along
    consumers: list[ConsumerSpec]

    def queues(self) -> list[str]:
        written = (queue for listener in self.listeners for queue in listener.destination_queues)
        read = (queue for consumer in self.consumers for queue in consumer.input_queues())
        return list(dict.fromkeys((*written, *read)))

    def listeners_feeding(self, consumer: ConsumerSpec) -> list[ListenerSpec]:
        queues = set(consumer.input_queues())
        return [listener for listener in self.listeners if queues.intersection(listener.destination_queues)]
