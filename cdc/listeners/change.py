"""A row's change, as filters and senders get it."""

import msgspec

from cdc.binlog.table_schema import Row, TableSchema
from cdc.binlog.transactions import Transaction


class Event(msgspec.Struct, gc=False, eq=False):
    """What the changes of one rows event share. A statement or a snapshot's chunk has one too."""

    transaction: Transaction
    operation: str
    ids: str  # what its change ids start with; add the row's number
    data: bytes = b""  # as in the log
    first: int = 0  # the number of its first row
    rows: int = 1  # before any filter
    order: int = 0  # grows along the log
    rows_before: dict[tuple[str, str], int] | None = None  # in its transaction, by table


# Its event, the row's number in its table and transaction, and the row before and after. None is no row.
RowChange = tuple[Event, int, Row | None, Row | None]


def key_of(schema: TableSchema, change: RowChange) -> Row:
    row = change[3] or change[2] or {}
    return {name: row[name] for name in schema.primary_key if name in row}
