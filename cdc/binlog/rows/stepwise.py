"""Walks row images a column at a time. It reads every event there is, and can say what is wrong with one."""

import struct
from typing import Any, NamedTuple

from cdc.binlog.events import ByteCursor, MalformedError
from cdc.binlog.rows.fields import Field
from cdc.binlog.rows.json.patch import Patch
from cdc.binlog.table_schema import Row

# What converters raise for bytes that are no value. Only the text of a Malformed is safe to show.
DAMAGE = (ValueError, LookupError, struct.error)
_PARTIAL_JSON = 1


class Slot(NamedTuple):
    """One column of a table's row images."""

    name: str
    field: Field
    wanted: bool
    nullable: bool
    json_bit: int  # 0, or this column's bit among the table's JSON columns


Image = tuple[Slot, ...]  # the columns that an event's before or after images hold


def read_rows(cursor: ByteCursor, images: tuple[Image, ...]) -> list[Row]:
    if not any(images):
        # `INSERT … VALUES ()` under MINIMAL: a row of no bytes.
        if cursor:
            raise MalformedError("it has data but no columns")
        return [{} for _ in images]
    rows: list[Row] = []
    while cursor or not rows:
        rows += [_read_image(cursor, image) for image in images]
    return rows


def read_partial_updates(cursor: ByteCursor, images: tuple[Image, ...], json_columns: int) -> list[Row]:
    """An after image starts with a bit for each JSON column, set if it holds changes, not a document."""
    rows: list[Row] = []
    while cursor or not rows:
        before: dict[str, Any] = _read_image(cursor, images[0])
        options = cursor.packed()
        if options & ~_PARTIAL_JSON:
            raise MalformedError(f"it has the value options {options}, which cdc does not know")
        partial = cursor.integer((json_columns + 7) // 8) if options else 0
        after: dict[str, Any] = _read_image(cursor, images[1])
        for slot in images[1]:
            if not (slot.json_bit & partial and after.get(slot.name) is not None):
                continue
            if slot.name not in before:
                del after[slot.name]
                continue
            try:
                if before[slot.name] is None:
                    raise MalformedError("there are changes to a document that is NULL")
                after[slot.name] = Patch(before[slot.name], after[slot.name])
            except DAMAGE as error:
                raise in_column(slot.name, error) from None
        rows += before, after
    return rows


def _read_image(cursor: ByteCursor, image: Image) -> Row:
    nulls = cursor.integer((len(image) + 7) // 8)
    data, at, end = cursor.data, cursor.offset, cursor.end
    row: Row = {}
    for slot in image:
        name, field, wanted, nullable, _ = slot
        is_null, nulls = nulls & 1, nulls >> 1
        if is_null:
            if not nullable:
                raise MalformedError(f"the NOT NULL column `{name}` is NULL")
            if wanted:
                row[name] = None
            continue
        start = at + field.prefix
        at = start + (field.width or int.from_bytes(data[at:start], "little"))
        if at > end:
            raise MalformedError(f"it ends within the column `{name}`")
        if not wanted:
            continue
        value = data[start:at]
        try:
            if field.code:
                (value,) = struct.unpack("<" + field.code, value)
            row[name] = field.convert(value) if field.convert else value
        except DAMAGE as error:
            raise in_column(name, error) from None
    cursor.offset = at
    return row


def in_column(name: str, error: Exception) -> MalformedError:
    cause = str(error) if isinstance(error, MalformedError) else "the bytes are no value of its type"
    return MalformedError(f"in the column `{name}`, {cause}")
