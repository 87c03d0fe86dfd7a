"""`columns` and `exclude_columns`. A format is given neither a withheld column nor its values."""

from collections.abc import Iterable

from msgspec.structs import replace

from cdc.binlog.shape import Row, Shape
from cdc.config.declarations import ListenerSpec
from cdc.config.names import ListedColumn
from cdc.listeners.columns import NamedColumns
from cdc.listeners.sender import Sender


def shown_shape(listener: ListenerSpec, shape: Shape) -> Shape:
    """Raises if a listed column is missing: it may be misspelt, or live on under another name."""
    if not (listener.has_column_lists and shape.columns):
        return shape
    columns = NamedColumns(listener, shape)

    def names(listed: Iterable[ListedColumn]) -> set[str]:
        return {columns[each.name].name for each in listed if each.is_of(shape.database, shape.table)}

    allowed = names(listener.columns) if listener.columns else {column.name for column in shape.columns}
    shown = allowed - names(listener.exclude_columns or ())
    return replace(
        shape,
        columns=tuple(column for column in shape.columns if column.name in shown),
        # Part of a key would pass for the whole of one.
        primary_key=shape.primary_key if shown.issuperset(shape.primary_key) else (),
    )


def withheld_names(listener: ListenerSpec, shape: Shape) -> set[str]:
    return {each.name for each in shape.columns} - {
        each.name for each in shown_shape(listener, shape).columns
    }


def withholding(sender: Sender, shape: Shape) -> Sender:
    shown = frozenset(column.name for column in shape.columns)

    def narrowed(row: Row | None) -> Row | None:
        # A withheld column is decoded only if it is in the key, a condition or another listener.
        if row is None or shown.issuperset(row):
            return row
        return {name: value for name, value in row.items() if name in shown}

    return lambda changes: sender(
        [(event, number, narrowed(before), narrowed(after)) for event, number, before, after in changes]
    )
