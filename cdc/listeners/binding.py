"""One listener fitted to one shape of one table."""

from cdc.binlog.table_schema import TableSchema
from cdc.config.declarations import ListenerSpec
from cdc.listeners.body import body_sender
from cdc.listeners.change import RowChange
from cdc.listeners.columns import NamedColumns
from cdc.listeners.formats import FORMATS
from cdc.listeners.matching import build_filters, required_values
from cdc.listeners.partitions import partitioned
from cdc.listeners.sender import CodedListener, Sender
from cdc.listeners.withholding import shown_schema, withholding


class Binding:
    """Raises `ConfigError` if the listener names a column that the shape lacks."""

    def __init__(self, listener: ListenerSpec, schema: TableSchema) -> None:
        columns = NamedColumns(listener, schema)
        self.listener, self.schema = listener, schema
        self.shown = shown_schema(listener, schema)  # without the columns that it withholds
        self.filters = build_filters(columns)
        self.requires = required_values(columns)
        self.send = build_sender(columns)
        # It cannot judge or write a change without these.
        self.needed = frozenset(columns.used)
        self.wanted = self.needed.union(column.name for column in self.shown.columns if listener.format)

    def passing(self, changes: list[RowChange]) -> list[RowChange]:
        for each in self.filters:
            changes = each(changes)
        return changes


def build_sender(columns: NamedColumns) -> Sender:
    listener = columns.listener
    if listener.format is None:
        return body_sender(listener.body or "", columns)
    schema = shown_schema(listener, columns.schema)
    if isinstance(listener, CodedListener):
        sender = listener.sender(schema)
    else:
        sender = FORMATS[listener.format](listener, schema)
    if schema != columns.schema:
        sender = withholding(sender, schema)
    return partitioned(sender, columns) if listener.partitions else sender
