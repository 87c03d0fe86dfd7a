"""What is remembered of a table and of a database."""

from enum import StrEnum
from itertools import zip_longest
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from cdc.binlog.table_schema import IMPLICIT_PERIOD, Column, TableSchema

IMPLICIT_ROW_END = IMPLICIT_PERIOD[1]
ROW_ID = "my_row_id"  # the column of MySQL's generated invisible primary key


class Name(NamedTuple):
    database: str
    table: str | None = None  # None for the database itself

    def __str__(self) -> str:
        return f"{self.database}.{self.table or '*'}"


EVERY_DATABASE = Name("")


class Missing(StrEnum):
    ABSENT = "absent"  # certainly not there
    UNKNOWN = "unknown"  # may be there, with any definition


class RowId(msgspec.Struct, frozen=True):
    """What more must be known of a column `my_row_id`, to tell whether MySQL takes it for its own."""

    invisible: bool
    auto_increment: bool


class TableDefinition(msgspec.Struct, frozen=True, omit_defaults=True):
    """A table's schema without its name, so that it can be renamed and copied."""

    columns: tuple[Column, ...]
    primary_key: tuple[str, ...] = ()
    charset: str | None = None  # what a new text column gets; None if that is not known
    row_end: str | None = None
    hashed_keys: bool = False
    # The rest changes what later DDL does.
    row_start: str | None = None  # if it is among the columns
    row_id: RowId | None = None  # None also if that is not known
    innodb: bool = True
    partitioned: bool = False
    # These two the catalog does not show.
    period: tuple[str, ...] = ()  # of application time: its first and last column
    period_at: tuple[int, ...] = ()  # as in a TableSchema
    confirmed: bool = False  # the catalog has shown it so, and no DDL has come since

    def schema(self, database: str, table: str) -> TableSchema:
        return TableSchema(
            database,
            table,
            self.columns,
            self.primary_key,
            row_end=self.row_end,
            hashed_keys=self.hashed_keys,
            period_at=self.period_at,
        )

    @property
    def lacks_labels(self) -> bool:
        return any(None in column.labels for column in self.columns)

    def completed_by(self, other: "TableDefinition | Missing") -> "TableDefinition":
        """Takes what the catalog could not show from another account of the table at the same place."""
        if not isinstance(other, TableDefinition):
            return self
        table = replace(self._with_labels_from(other), charset=self.charset or other.charset)
        if other.row_id and not self.row_id and any(column.name.lower() == ROW_ID for column in self.columns):
            table = replace(table, row_id=other.row_id, innodb=other.innodb, partitioned=other.partitioned)
        if [column.name for column in self.columns] != [column.name for column in other.columns]:
            return table
        period_at = other.period_at if self.row_end == other.row_end else ()
        return replace(table, period=self.period or other.period, period_at=self.period_at or period_at)

    def _with_labels_from(self, other: "TableDefinition") -> "TableDefinition":
        accounts = {column.name: column.labels for column in other.columns}
        columns = list(self.columns)
        for index, column in enumerate(columns):
            known = accounts.get(column.name, ())
            is_cut_short = column.labels[-1:] == (None,) and len(known) > len(column.labels)
            if None in column.labels and (is_cut_short or len(known) == len(column.labels)):
                pairs = zip_longest(column.labels, known)
                columns[index] = replace(
                    column, labels=tuple(its if our is None else our for our, its in pairs)
                )
        return replace(self, columns=tuple(columns))


class DatabaseFacts(msgspec.Struct, frozen=True):
    charset: str | None  # what a new table gets; None if that is not known
    complete: bool = True  # a table that is not listed does not exist


class UncertainDdlError(Exception):
    """What a statement did to a table cannot be told from its text."""
