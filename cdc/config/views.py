"""What every `[view.NAME]` declares: a query from a key to rows, and what the SQL itself cannot say."""

import hashlib
from abc import abstractmethod
from functools import cached_property
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from cdc.config.declarations import BrokerName, ConsumerSpec, Pipeline, TableName, TablePattern
from cdc.config.model import Model, OneOrMore, Seconds, suggestion
from cdc.config.spelling import SPELLINGS
from cdc.config.sql_text import SHARD, SHARD_NAMES, found_in, parameters_of
from cdc.config.template import Slot, Template
from cdc.errors import ConfigError


class AbsentTableError(ConfigError):
    """A mistake on a first start. Later it may be a restore under way, which is waited for."""


def _refuse_wildcard(table: TablePattern) -> TablePattern:
    if table.is_wildcard:
        raise ValueError(f"is `{table}`; a join needs one table, with no `*`")
    return table


class Feed(Model):
    """A table's changes. `queues` that exist anyway may carry them, and `changed` adds columns that count."""

    queues: OneOrMore[BrokerName] = ()
    changed: OneOrMore[str] = ()

    @model_validator(mode="after")
    def _check_changed(self) -> Self:
        if self.queues and self.changed:
            raise ValueError("has `changed` beside `queues`; put it on the listener that fills those queues")
        return self


class Join(Feed):
    """Another table. Its `column` leads to rows of the table that has the view's keys."""

    table: Annotated[TableName, AfterValidator(_refuse_wildcard)]
    column: str
    via: str | None = None
    where: str | None = None
    field: str | None = None

    @model_validator(mode="after")
    def _check_way(self) -> Self:
        if (self.via is None) == (self.where is None):
            raise ValueError(f"needs either `via` or `where`, to say which rows `{self.column}` leads to")
        return self


class ViewSpec(ConsumerSpec, Feed):
    query: str = Field(min_length=1)
    table: TableName | None = None
    key: OneOrMore[Annotated[str, Field(min_length=1)]] = ()
    join: OneOrMore[Join] = ()
    refresh_at: OneOrMore[str] = ()
    refresh_every: Annotated[Seconds, Field(ge=1)] | None = None
    json_columns: OneOrMore[str] = Field(default=(), alias="json")
    live: bool = True  # if not, a consumer asks for each refresh, as through nginx's /ad_update

    @model_validator(mode="after")
    def _check_queues(self) -> Self:
        if not self.live and (self.queues or self.changed):
            raise ValueError("has `live = false`, so it hears of no changes; remove `queues` and `changed`")
        queues = self.input_queues()
        if repeated := [queue for queue in queues if queues.count(queue) > 1]:
            raise ValueError(f"names the queue `{repeated[0]}` twice; a queue carries one kind of key")
        return self

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        if self.is_sharded and not self.table:
            raise ValueError(
                'has {table} or {database} in `query`; name the shards: table = "shop_*.order_*"'
            )
        if self.table and self.table.is_wildcard and not self.is_sharded:
            raise ValueError(f"has the shards `{self.table}`; write {{table}} for their name in `query`")
        used = parameters_of(self.query)
        for name in (name for name in used if name not in self.parameters):
            raise ValueError(f"has a `query` that uses `:{name}`, which is not in `key`")
        for name in (name for name in self.parameters if name not in used):
            raise ValueError(_never_used(name))
        return self

    @cached_property
    def parameters(self) -> tuple[str, ...]:
        """The query's `:names`, in lower case."""
        return tuple(dict.fromkeys(map(str.lower, self.key))) or parameters_of(self.query)

    @cached_property
    def is_sharded(self) -> bool:
        return bool(found_in(self.query, SHARD))

    @cached_property
    def key_slots(self) -> tuple[Slot, ...]:
        """The parts of a key, each as the target spells it. A shard's name comes first, if it is one."""
        named = {slot.name.lower(): slot.spelling for slot in self.naming().slots}
        shard = [name for name in SHARD_NAMES if name in named and name not in self.parameters]
        return tuple(Slot(name, named.get(name)) for name in (*shard, *self.parameters))

    @property
    def shard_part(self) -> str | None:
        """`table` or `database`, if each has entries of its own."""
        return self.key_slots[0].name if len(self.key_slots) > len(self.parameters) else None

    @abstractmethod
    def naming(self) -> Template:
        """From a key to the name of its entry."""

    @property
    @abstractmethod
    def holds_one_row(self) -> bool:
        """Whether a key for which the query gives several rows is a fault."""

    @abstractmethod
    def destination(self) -> str:
        """In words, what it owns and no other pipeline may write to."""

    def check_naming(self, key: str) -> None:
        """For a validator. Raises unless the template under that key gives each key a name of its own."""
        template = self.naming()
        names = [slot.name.lower() for slot in template.slots]
        known = [*self.parameters, *SHARD_NAMES * self.is_sharded]
        for slot in (slot for slot in template.slots if slot.name.lower() not in known):
            name, colon, spelling = slot.name.rpartition(":")
            if colon and name.lower() in known:
                raise ValueError(f"has {{{slot.name}}} in `{key}`. {suggestion(spelling, SPELLINGS)}")
            if not self.parameters:
                raise ValueError(_never_used(slot.name))
            raise ValueError(f"has {{{slot.name}}} in `{key}`; it needs its key there, {self._braced()}")
        if not set(names).issuperset(self.parameters):
            raise ValueError(f"needs each part of its key in `{key}`: {self._braced()}")
        if len(set(names)) < len(names) or len(self.key_slots) > len(self.parameters) + 1:
            raise ValueError(f"has a value twice in `{key}`; {{table}} includes its database")
        if self.shard_part and self.key_slots[0].spelling:
            raise ValueError(f"has a spelling for {{{self.shard_part}}} in `{key}`; only a column takes one")
        if any(not text or text[0].isalnum() or text[0] == "%" for text in template.texts[1:-1]):
            raise ValueError(f"needs a separator such as `:` between the values in `{key}`")

    def _braced(self) -> str:
        return " and ".join(f"{{{name}}}" for name in self.parameters)

    def fingerprint(self, *more: object) -> str:
        """Changes when the declaration is edited so that the entries would differ."""
        return hashlib.sha256(repr((*self._entries_depend_on(), *more)).encode()).hexdigest()[:16]

    def _entries_depend_on(self) -> tuple[object, ...]:
        """It is stored, so a key that was added later counts only where it is set."""
        slots = self.naming().slots
        is_plain = len(slots) < 2 and not any(slot.spelling for slot in slots)
        later = (*(() if is_plain else slots), *self.json_columns)
        return str(self.table), " ".join(self.key), self.query.strip(), *later

    @property
    def own_queue(self) -> str:
        """Carries what capture finds for the view."""
        return self.private_queue()

    def feed_queues(self) -> list[tuple[str, ...]]:
        joined = (join.queues or (self.private_queue(f"join{n}"),) for n, join in enumerate(self.join, 1))
        return [(self.own_queue, *self.queues), *joined]

    def repair_queue(self) -> str:
        return self.private_queue("repair")

    def input_queues(self) -> list[str]:
        # The repair queue is declared last, so its presence shows that the others have existed.
        return [*(queue for queues in self.feed_queues() for queue in queues), self.repair_queue()]


def _never_used(name: str) -> str:
    return f"has a `query` that never uses `:{name}`; it needs a condition such as `{name} = :{name}`"


def views_of(pipeline: Pipeline) -> dict[str, ViewSpec]:
    return {spec.name: spec for spec in pipeline.consumers if isinstance(spec, ViewSpec)}
