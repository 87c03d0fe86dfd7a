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


class RowChange(msgspec.Struct, gc=False, eq=False):
    event: Event
    number: int  # of the row, in its table and transaction
    before: Row | None
    after: Row | None

    @property
    def rows(self) -> list[Row]:
        """Those of the two that it has. A statement has neither."""
        return [row for row in (self.before, self.after) if row is not None]

    def key(self, schema: TableSchema) -> Row:
        row = self.after or self.before or {}
        return {name: row[name] for name in schema.primary_key if name in row}
