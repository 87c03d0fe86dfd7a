"""The columns that a listener names, lists in `columns` or withholds, looked up in a table's schema."""

from collections.abc import Iterable

from msgspec.structs import replace

from cdc.binlog.table_schema import Column, Row, TableSchema
from cdc.config.declarations import ListenerSpec
from cdc.config.model import suggestion
from cdc.config.names import ListedColumn
from cdc.listeners.change import RowChange
from cdc.listeners.sender import Sender


class NamedColumns:
    """Remembers what was asked for: the decoder reads only those."""

    def __init__(self, listener: ListenerSpec, schema: TableSchema) -> None:
        self.listener = listener
        self.schema = schema
        self.used: set[str] = set()
        self.compared: set[str] = set()  # a row image may lack these, if they did not change

    def key_names(self) -> list[str]:
        return [self[name].name for name in self.schema.primary_key]

    def __getitem__(self, name: str) -> Column:
        # MySQL compares column names without regard to case.
        for column in self.schema.columns:
            if column.name.lower() == name.lower():
                self.used.add(column.name)
                return column
        nearest = suggestion(name, (column.name for column in self.schema.columns))
        fix = "Correct the listener; capture then goes on from where it stopped."
        if self.listener.is_contained:
            fix = f"Correct the {self.listener.origin.kind}, or the table."
        raise self.listener.error(
            f"uses the column `{name}`, which {self.schema} does not have.", f"{nearest} {fix}"
        )


def shown_schema(listener: ListenerSpec, schema: TableSchema) -> TableSchema:
    """Raises if a listed column is missing: it may be misspelt, or live on under another name."""
    if not (listener.has_column_lists and schema.columns):
        return schema
    columns = NamedColumns(listener, schema)

    def names(listed: Iterable[ListedColumn]) -> set[str]:
        return {columns[each.name].name for each in listed if each.is_of(schema.database, schema.table)}

    allowed = names(listener.columns) if listener.columns else {column.name for column in schema.columns}
    shown = allowed - names(listener.exclude_columns or ())
    return replace(
        schema,
        columns=tuple(column for column in schema.columns if column.name in shown),
        # Part of a key would pass for the whole of one.
        primary_key=schema.primary_key if shown.issuperset(schema.primary_key) else (),
    )


def withheld_names(listener: ListenerSpec, schema: TableSchema) -> set[str]:
    return {each.name for each in schema.columns} - {
        each.name for each in shown_schema(listener, schema).columns
    }


def withholding(sender: Sender, schema: TableSchema) -> Sender:
    """A format is given neither a withheld column nor its values."""
    shown = frozenset(column.name for column in schema.columns)

    def narrowed(row: Row | None) -> Row | None:
        # A withheld column is decoded only if it is in the key, a condition or another listener.
        if row is None or shown.issuperset(row):
            return row
        return {name: value for name, value in row.items() if name in shown}

    return lambda changes: sender(
        [RowChange(each.event, each.number, narrowed(each.before), narrowed(each.after)) for each in changes]
    )
