"""Listeners bound to one schema of one table, and the choice among them for each change."""

from collections import Counter
from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from cdc.binlog.table_schema import TableSchema, Value
from cdc.config.declarations import ListenerSpec
from cdc.listeners.change import RowChange
from cdc.listeners.columns import NamedColumns, shown_schema, withholding
from cdc.listeners.filters import build_filters, required_values
from cdc.listeners.formats import FORMATS
from cdc.listeners.formats.body import body_sender
from cdc.listeners.partitioning import keyed
from cdc.listeners.sender import CodedListener, Sender, partitioned
from cdc.listeners.watch import Watch, watch_sender

_WORTH_AN_INDEX = 4  # listeners whose conditions start with the same column


class Binding:
    """Raises `ConfigError` if the listener names a column that the schema lacks."""

    compared: frozenset[str] = frozenset()  # columns that it reads where a row image has them

    def __init__(self, listener: ListenerSpec, schema: TableSchema) -> None:
        columns = NamedColumns(listener, schema)
        self.listener, self.schema = listener, schema
        self.shown = shown_schema(listener, schema)  # without the columns that it withholds
        self.filters = build_filters(columns)
        self.requires = required_values(columns)
        self.send = build_sender(columns)
        # It cannot judge or write a change without these.
        self.needed, self.compared = frozenset(columns.used), frozenset(columns.compared)
        self.wanted = self.needed.union(column.name for column in self.shown.columns if listener.format)

    def passing(self, changes: list[RowChange]) -> list[RowChange]:
        for each in self.filters:
            changes = each(changes)
        return changes


def build_sender(columns: NamedColumns) -> Sender:
    listener = columns.listener
    if isinstance(listener, Watch):
        return watch_sender(listener, columns)
    schema = shown_schema(listener, columns.schema)
    if listener.key_columns and schema.columns:
        # Among those shown, so that a key gives no withheld value away.
        shown = NamedColumns(listener, schema)
        schema = replace(schema, primary_key=tuple(shown[name].name for name in listener.key_columns))
    if listener.format is None:
        sender = body_sender(listener.body or "", columns)
    elif isinstance(listener, CodedListener):
        sender = listener.sender(schema)
    else:
        sender = FORMATS[listener.format](listener, schema)
    if listener.topic:
        columns.used.update(schema.primary_key)
        if listener.format in (None, "json", "coded"):  # the others have their own tool's keys
            sender = keyed(sender, listener, schema)
    if schema.columns != columns.schema.columns:
        sender = withholding(sender, schema)
    if listener.queue and listener.partitions:
        sender = partitioned(sender, listener.destination_queues, columns.key_names())
    return sender


class Offer(msgspec.Struct, gc=False):
    binding: Binding
    changes: list[RowChange]


class Dispatch:
    """Finds the listeners that a change may concern, so that many on one table cost little more than one.

    It only narrows down: each listener's filters still decide.
    """

    def __init__(self, bindings: Sequence[Binding]) -> None:
        self._bindings = bindings
        self._indexes: dict[str, dict[Value, list[int]]] = {}
        self._for_any_row: list[int] = []
        columns = Counter(binding.requires.column for binding in bindings if binding.requires)
        for number, binding in enumerate(bindings):
            if binding.requires and columns[binding.requires.column] >= _WORTH_AN_INDEX:
                for value in binding.requires.values:
                    self._indexes.setdefault(binding.requires.column, {}).setdefault(value, []).append(number)
            else:
                self._for_any_row.append(number)
        self.most_for_a_row = len(self._for_any_row) + sum(
            max(map(len, index.values())) for index in self._indexes.values()
        )

    def offers(self, changes: list[RowChange]) -> list[Offer]:
        """In the order in which the listeners were declared."""
        found: dict[int, list[RowChange]] = dict.fromkeys(self._for_any_row, changes)
        for column, index in self._indexes.items():
            for change in changes:
                for row in (change.before, change.after):
                    for number in index.get(row[column], ()) if row is not None else ():
                        chosen = found.setdefault(number, [])
                        if not chosen or chosen[-1] is not change:
                            chosen.append(change)
        return [Offer(self._bindings[number], found[number]) for number in sorted(found)]
