"""Takes a rows event apart and hands its images to the walk that suits them."""

from collections import deque
from collections.abc import Collection
from contextlib import suppress
from copy import copy
from threading import Lock
from typing import ClassVar, NamedTuple, Self

from cdc.binlog.compression import inflate
from cdc.binlog.events import TYPE_AT, ByteCursor, MalformedError
from cdc.binlog.rows import stepwise
from cdc.binlog.rows.fields import field_of
from cdc.binlog.rows.json import print_documents
from cdc.binlog.rows.stepwise import DAMAGE, Image, Slot
from cdc.binlog.rows.unrolled import ReadRows, unroll
from cdc.binlog.table_map import TableMap, Wire
from cdc.binlog.table_schema import Column, Row, TableSchema, mismatch
from cdc.errors import UnreadableEventError

# Compiling costs about as much as walking this many images. Most tables never earn it.
UNROLL_AFTER_IMAGES = 100
# In all generated functions together. Each takes about 600 bytes.
MOST_UNROLLED_COLUMNS = 20_000
_LEAST_COLUMNS_COUNTED = 10
_MOST_LAYOUTS = 64  # of one table; MINIMAL images have one for each set of changed columns
_HEAD = 27  # where the event's header, table id and flags end


class _Kind(NamedTuple):
    images: int
    has_extra_data: bool = False
    compressed: bool = False
    has_value_options: bool = False


_KINDS = {
    **{23 + offset: _Kind(images) for offset, images in enumerate((1, 2, 1))},
    **{30 + offset: _Kind(images, has_extra_data=True) for offset, images in enumerate((1, 2, 1))},
    39: _Kind(2, has_extra_data=True, has_value_options=True),
    **{166 + offset: _Kind(images, compressed=True) for offset, images in enumerate((1, 2, 1))},
    **{169 + offset: _Kind(images, True, compressed=True) for offset, images in enumerate((1, 2, 1))},
}


class _Layout:
    """The columns that the images of some events hold."""

    # The layouts that have a function, oldest first, and how many columns each counts for.
    _with_function: ClassVar[deque[tuple["_Layout", int]]] = deque()
    _lock = Lock()

    def __init__(self, images: tuple[Image, ...]) -> None:
        self.images = images
        self.images_read = 0
        self.unrolled: ReadRows | None = None

    def unroll(self, has_value_options: bool) -> None:
        """Older layouts give up their functions to make room, and earn them again if they are still busy."""
        with self._lock:
            columns = max(sum(map(len, self.images)), _LEAST_COLUMNS_COUNTED)
            excess = columns + sum(count for _, count in self._with_function) - MOST_UNROLLED_COLUMNS
            while excess > 0 and self._with_function:
                oldest, count = self._with_function.popleft()
                oldest.unrolled, oldest.images_read = None, 0
                excess -= count
            self._with_function.append((self, columns))
            self.unrolled = unroll(self.images, has_value_options)


class RowDecoder:
    """Reads the rows events that follow one table map.

    `wanted` names the columns to decode; None is all.
    """

    def __init__(self, table_map: TableMap, schema: TableSchema, wanted: Collection[str] | None) -> None:
        if reason := mismatch(table_map, schema):
            raise UnreadableEventError(f"The known definition of {schema} does not fit its rows: {reason}.")
        self._table, self.wanted = str(schema), wanted
        names = {column.name for column in schema.columns if wanted is None or column.name in wanted}
        self._row_end, self._keep_row_end = schema.row_end, schema.row_end in names
        self._json_columns = 0
        slots = []
        for logged, column in zip(table_map.columns, _with_hidden_columns(schema, table_map), strict=True):
            json_bit = (logged.wire is Wire.JSON) << self._json_columns
            self._json_columns += logged.wire is Wire.JSON
            is_wanted = column.name in names or column.name == schema.row_end
            field = field_of(logged, column, table_map.mariadb)
            slots.append(Slot(column.name, field, is_wanted, logged.nullable, json_bit))
        self._slots = tuple(slots)
        self.documents = tuple(slot.name for slot in slots if slot.json_bit and slot.wanted)
        self._layouts: dict[tuple[bytes, bool], _Layout] = {}
        # By event type: the bytes before the rows of the last such event, where they end, and its layout.
        self._shortcuts: dict[int, tuple[bytes, int, _Layout]] = {}

    def for_twin(self, schema: TableSchema) -> Self:
        """For a table that differs only in its name. The two share their generated functions."""
        twin = copy(self)
        twin._table = str(schema)
        return twin

    def decode(self, event: bytes, end: int) -> list[Row]:
        """The row images of a whole event whose data stops at `end`. An update's are before, after, ….

        A column that an image leaves out has no key. Of a system-versioned table, rows of history are
        left out, and the after image of a row that was deleted is `ENDED`. The columns named in `documents`
        have their values only after `finish`.
        """
        try:
            head, start, layout = self._shortcuts[event[TYPE_AT]]
            if event[_HEAD:start] == head and (read := layout.unrolled):
                return read(event, start, end)
        except DAMAGE:
            pass
        try:
            return self._decode(event, end)
        except MalformedError as error:
            raise self._unreadable(error) from None

    def finish(self, rows: list[Row], server_version: tuple[int, ...]) -> None:
        """`print_documents` for one event alone, which tells whose damage stopped a batch."""
        for name in self.documents:
            try:
                print_documents(((row, name) for row in rows), server_version)
            except DAMAGE as error:
                raise self._unreadable(stepwise.in_column(name, error)) from None

    def _unreadable(self, error: MalformedError) -> UnreadableEventError:
        return UnreadableEventError(f"A rows event of {self._table} cannot be read: {error}.")

    def _decode(self, event: bytes, end: int) -> list[Row]:
        cursor = ByteCursor(event, 0, end)
        code = cursor.take(_HEAD)[TYPE_AT]
        if code not in _KINDS:
            raise MalformedError(f"it has the event type {code}, which cdc does not know")
        kind = _KINDS[code]
        layout = self._layout(cursor, kind)
        if kind.compressed:
            cursor = ByteCursor(inflate(event[cursor.offset : end]))
        elif layout.unrolled and not self._row_end:
            self._shortcuts[code] = event[_HEAD : cursor.offset], cursor.offset, layout
        rows = self._rows(cursor, kind, layout)
        if self._row_end:
            return _current_rows(rows, kind.images == 2, self._row_end, self._keep_row_end)
        return rows

    def _layout(self, cursor: ByteCursor, kind: _Kind) -> _Layout:
        if kind.has_extra_data:
            cursor.take(cursor.integer(2) - 2)
        count = cursor.packed()
        if count != len(self._slots):
            raise MalformedError(f"it has {count} columns and its table map has {len(self._slots)}")
        size = (count + 7) // 8
        present = cursor.take(size * kind.images)  # a bitmap of columns for each image
        key = present, kind.has_value_options
        if key not in self._layouts:
            if len(self._layouts) >= _MOST_LAYOUTS:
                del self._layouts[min(self._layouts, key=lambda key: self._layouts[key].images_read)]
            bitmaps = [
                int.from_bytes(present[at : at + size], "little") for at in range(0, len(present), size)
            ]
            self._layouts[key] = _Layout(tuple(map(self._image, bitmaps)))
        return self._layouts[key]

    def _image(self, bitmap: int) -> Image:
        return tuple(slot for index, slot in enumerate(self._slots) if bitmap >> index & 1)

    def _rows(self, cursor: ByteCursor, kind: _Kind, layout: _Layout) -> list[Row]:
        may_hold_diffs = kind.has_value_options and self._json_columns
        is_busy = layout.images_read >= UNROLL_AFTER_IMAGES
        if is_busy and not layout.unrolled and all(layout.images) and not may_hold_diffs:
            layout.unroll(kind.has_value_options)
        rows = None
        if read := layout.unrolled:
            with suppress(*DAMAGE):
                rows = read(cursor.data, cursor.offset, cursor.end)
        if rows is None and kind.has_value_options:
            rows = stepwise.read_partial_updates(cursor, layout.images, self._json_columns)
        elif rows is None:
            rows = stepwise.read_rows(cursor, layout.images)
        layout.images_read += len(rows)
        return rows


def _with_hidden_columns(schema: TableSchema, table_map: TableMap) -> list[Column]:
    """No declared column has an empty name, so those that get one are never wanted."""
    columns = schema.with_implicit_period()
    return columns + [Column("", "bigint")] * (len(table_map.columns) - len(columns))


# Stands for the after image of an update that turned a row into history: to `SELECT`, a delete.
ENDED: Row = {}

# The end of a current row: the last TIMESTAMP before and since MariaDB 11.5, or the last transaction id.
_NEVER = ("2038-01-19 03:14:07.999999", "2106-02-07 06:28:15.999999", 2**64 - 1)


def _current_rows(rows: list[Row], is_update: bool, row_end: str, keep_row_end: bool) -> list[Row]:
    """MariaDB's system-versioned tables keep their history among their rows. `SELECT` does not show it."""
    # An image without the column has not had it changed.
    is_current = [row.get(row_end, _NEVER[0]) in _NEVER for row in rows]
    if not keep_row_end:
        for row in rows:
            row.pop(row_end, None)
    if not is_update:
        return [row for row, current in zip(rows, is_current, strict=True) if current]
    changes: list[Row] = []
    for index in range(0, len(rows), 2):
        if is_current[index]:
            changes += rows[index], rows[index + 1] if is_current[index + 1] else ENDED
    return changes
