"""What a Python listener or consumer is told of one changed row."""

from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple

import msgspec

from cdc.binlog.table_schema import Row
from cdc.listeners.values import Convert, ConvertRow, changed_columns, duration, set_members

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class TypedTable(NamedTuple):
    database: str
    name: str
    primary_key: tuple[str, ...]
    convert: ConvertRow


class EventMetadata(msgspec.Struct, gc=False):
    operation: str
    commit_micros: int
    position: str  # of its transaction
    gtid: str | None


class Change:
    """A row is converted when it is first asked for. It is then the caller's own to change."""

    __slots__ = ("_after", "_before", "_decoded_after", "_decoded_before", "_event", "_table", "id")

    def __init__(
        self, change_id: str, table: TypedTable, event: EventMetadata, before: Row | None, after: Row | None
    ) -> None:
        self.id = change_id  # the same on every redelivery and replay
        self._table = table
        self._event = event
        self._decoded_before = before
        self._decoded_after = after
        self._before: dict[str, Any] | None = None
        self._after: dict[str, Any] | None = None

    def __repr__(self) -> str:
        return f"<Change {self.op} {self.id}>"

    @property
    def op(self) -> str:
        """`insert`, `update`, `delete`, `read` (a snapshot's row) or, if asked for, `truncate`."""
        return self._event.operation

    @property
    def database(self) -> str:
        return self._table.database

    @property
    def table(self) -> str:
        return self._table.name

    @property
    def before(self) -> dict[str, Any] | None:
        if self._before is None and self._decoded_before is not None:
            self._before = self._table.convert(self._decoded_before)
        return self._before

    @property
    def after(self) -> dict[str, Any] | None:
        if self._after is None and self._decoded_after is not None:
            self._after = self._table.convert(self._decoded_after)
        return self._after

    @property
    def row(self) -> dict[str, Any]:
        """The new row, or the deleted one."""
        return self.after or self.before or {}

    @property
    def key(self) -> dict[str, Any]:
        """The primary key of `row`. Empty if the table has none."""
        row = self.row
        return {name: row[name] for name in self._table.primary_key if name in row}

    @property
    def changed(self) -> set[str]:
        """The columns that an update changed. For the other operations, all."""
        before, after = self._decoded_before, self._decoded_after
        if before is None or after is None:
            return set(after or before or ())
        # A partial row image has a changed column only in the new row.
        return (after.keys() - before.keys()).union(changed_columns(before, after))

    @property
    def time(self) -> datetime:
        """When it was committed, in UTC."""
        return EPOCH + timedelta(microseconds=self._event.commit_micros)

    @property
    def position(self) -> str:
        """Where its transaction begins."""
        return self._event.position

    @property
    def gtid(self) -> str | None:
        return self._event.gtid


def _calendar(parse: Convert, text: str) -> object:
    """A zero date means none. Any other that is not in the calendar, such as 1990-05-00, stays text."""
    try:
        return parse(text)
    except ValueError:
        return None if text.startswith("0000-00-00") else text


# The types that a Python programmer expects, by column type. Other values are decoded to them already.
PYTHON_TYPES: dict[str, Convert] = {
    "decimal": Decimal,
    "date": partial(_calendar, date.fromisoformat),
    "datetime": partial(_calendar, datetime.fromisoformat),
    "timestamp": partial(_calendar, lambda text: datetime.fromisoformat(text + "Z")),
    "time": duration,
    "set": lambda labels: set(set_members(labels)),
    "json": msgspec.json.decode,
}
