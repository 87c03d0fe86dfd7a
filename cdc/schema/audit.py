"""Holds the tables that were worked out from DDL against the catalog, which has the last word.

The catalog is today's, so it can speak for a place in the log only by way of the DDL since. That is read
ahead, which is why a reader that is far behind is not audited until it has caught up.
"""

from contextlib import suppress
from itertools import zip_longest
from typing import NamedTuple

from msgspec.structs import replace

from cdc.binlog.charsets import canonical_name
from cdc.binlog.source import Source
from cdc.errors import FatalError
from cdc.mysql.database import QueryError
from cdc.mysql.position import Position
from cdc.schema.reconstruction import Reconstruction
from cdc.schema.table import Missing, Name, TableDefinition

_MOST_BYTES_AHEAD = 32 << 20
_MOST_DDL_AHEAD = 100  # each audit may have to undo them all


class Correction(NamedTuple):
    """A table whose rows would have been read wrongly, and may have been."""

    name: Name
    difference: str


class Audit:
    """A table about which the catalog cannot speak for certain gets no answer."""

    def __init__(self, source: Source, reconstruction: Reconstruction) -> None:
        self._source, self._reconstruction = source, reconstruction

    def is_within_reach(self, position: Position) -> bool:
        end = self._source.end()
        ends = [end] if end.file == position.file else self._source.files()
        return sum(each.offset for each in ends if each >= position) - position.offset <= _MOST_BYTES_AHEAD

    def table_in(self, name: Name, transaction: Position) -> TableDefinition | None:
        """As it was for the rows of that transaction."""
        # The reader will meet an unreadable event by itself, and say where.
        with suppress(FatalError, QueryError):
            if (
                self.is_within_reach(transaction)
                and self._reconstruction.count_ddl(transaction) <= _MOST_DDL_AHEAD
                and self._reconstruction.shows_whole(name)
            ):
                table, _ = self._reconstruction.table(name, transaction)
                return table if isinstance(table, TableDefinition) else None
        return None

    def tables_before(self, names: list[Name], position: Position) -> dict[Name, TableDefinition | Missing]:
        """Those that no DDL has touched since."""
        with suppress(FatalError, QueryError):
            return self._reconstruction.untouched_tables(names, position)
        return dict.fromkeys(names, Missing.UNKNOWN)


def difference(tracked: TableDefinition, shown: TableDefinition) -> str | None:
    """The first thing in which the two would read a row differently. It quotes no label."""
    for number, (ours, theirs) in enumerate(zip_longest(tracked.columns, shown.columns), 1):
        if not (ours and theirs):
            return f"it has {len(shown.columns)} columns, not {len(tracked.columns)}"
        if ours.name != theirs.name:
            return f"column {number} is `{theirs.name}`, not `{ours.name}`"
        if ours.charset != theirs.charset:
            wrong, right = canonical_name(ours.charset), canonical_name(theirs.charset)
            return f"`{ours.name}` has the character set {right}, not {wrong}"
        if ours != replace(theirs, nullable=ours.nullable):
            return f"`{ours.name}` has another type or other labels"
    if tracked.primary_key != shown.primary_key:
        return "it has another primary key"
    return "its system versioning differs" if tracked.row_end != shown.row_end else None
