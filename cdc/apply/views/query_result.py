"""What a view's query gave for some keys, as values or as JSON.

It is held and converted by column. What MySQL sends is mostly JSON already, but for the quotes.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from functools import cache, partial
from operator import mod
from typing import Any, NamedTuple, TypeVar

import msgspec
from pymysql.constants import FIELD_TYPE

from cdc.mysql.results import INTEGER_TYPES, ResultColumn, utf8

T = TypeVar("T")
Row = dict[str, Any]


def _json(text: bytes) -> Any:
    # MySQL 5.7 leaves these two unescaped in strings, and prints neither between them.
    return msgspec.json.decode(utf8(text).replace("\n", "\\n").replace("\x1f", "\\u001f"))


def _bits(count: int, raw: bytes) -> int:
    """Of MAX(flag), say, a server sends the digits and calls them bits."""
    number = int.from_bytes(raw)
    return int(raw) if raw.isdigit() and (len(raw) != (count + 7) // 8 or number >> count) else number


_CONVERTERS: dict[int, Callable[[bytes], Any]] = {
    **dict.fromkeys(INTEGER_TYPES, int),
    FIELD_TYPE.FLOAT: float,
    FIELD_TYPE.DOUBLE: float,
    FIELD_TYPE.NEWDECIMAL: lambda digits: Decimal(digits.decode()),
    FIELD_TYPE.JSON: _json,
}


class QueryResult(NamedTuple):
    asked: Sequence[str]
    keys: list[str]  # of each row. MySQL may also give rows of other spellings, or of a range's new keys.
    columns: dict[str, ResultColumn]

    @classmethod
    def merged(cls, parts: Sequence["QueryResult"]) -> "QueryResult":
        """Of one query. Raises KeyError if one lacks a column of the first."""
        columns = {}
        for name, column in parts[0].columns.items():
            raw = [value for part in parts for value in part.columns[name].raw]
            columns[name] = column._replace(raw=raw, has_nulls=None in raw)
        asked = [key for part in parts for key in part.asked]
        return cls(asked, [key for part in parts for key in part.keys], columns)

    def only(self, rows: Sequence[int]) -> "QueryResult":
        if len(rows) == len(self.keys):
            return self
        columns = {name: it._replace(raw=[it.raw[row] for row in rows]) for name, it in self.columns.items()}
        return QueryResult(self.asked, [self.keys[row] for row in rows], columns)

    def rows(self) -> list[Row]:
        values = zip(*map(typed, self.columns.values()), strict=True)
        return [dict(zip(self.columns, row, strict=True)) for row in values]

    def by_key(self, rows: Iterable[T]) -> dict[str, list[T]]:
        """Its rows, in whatever form, for each key that was asked for and in the query's order."""
        grouped: dict[str, list[T]] = {key: [] for key in self.asked}
        for key, row in zip(self.keys, rows, strict=True):
            if key in grouped:
                grouped[key].append(row)
        return grouped


def typed(column: ResultColumn) -> list[Any]:
    """Numbers and JSON are parsed. The rest is text, or bytes for binary types."""
    if column.type == FIELD_TYPE.BIT:
        return column.mapped(partial(_bits, column.length))
    return column.mapped(_CONVERTERS[column.type]) if column.type in _CONVERTERS else column.values()


def as_json(column: ResultColumn) -> ResultColumn:
    """Of text that holds it. Blank text is NULL. Raises ValueError for any other that is not JSON."""
    raw = [text if text and text.strip() else None for text in column.raw]
    for text in filter(None, raw):
        _json(text)
    return column._replace(raw=raw, has_nulls=None in raw, type=FIELD_TYPE.JSON)


def is_plain_text(column: ResultColumn) -> bool:
    return column.is_text and column.type not in _CONVERTERS


NULL = b"null"

_encoder = msgspec.json.Encoder(decimal_format="number")
encode_json = _encoder.encode
exact_json = msgspec.json.Decoder(float_hook=Decimal)  # keeps every digit of a number

_NEEDS_ESCAPING = (*range(0x20), *b'"\\')


class Cells(NamedTuple):
    """A column's values in JSON."""

    texts: list[bytes]
    lack_quotes: bool = False  # all are strings, which get them along with the rest of their row

    def whole(self) -> list[bytes]:
        return [b'"%b"' % text for text in self.texts] if self.lack_quotes else self.texts

    def parsed(self) -> list[Any]:
        return exact_json.decode_lines(b"\n".join(self.whole()))


def json_cells(column: ResultColumn) -> Cells:
    if column.type in INTEGER_TYPES or column.type == FIELD_TYPE.NEWDECIMAL:
        return Cells([each or NULL for each in column.raw] if column.has_nulls else column.raw)
    if is_plain_text(column) and not column.has_nulls and _stands_in_quotes(b" ".join(column.raw)):
        return Cells(column.raw, lack_quotes=True)
    return encoded(typed(column))


def plain_texts(column: ResultColumn) -> list[bytes | None]:
    """Text as it is, and the rest as in JSON, with no quotes."""
    return [
        None if value is None else value.encode() if isinstance(value, str) else cell.strip(b'"')
        for value, cell in zip(typed(column), json_cells(column).texts, strict=True)
    ]


def encoded(values: Sequence[Any]) -> Cells:
    return Cells(_encoder.encode_lines(values).split(b"\n")[:-1])


def json_objects(fields: Mapping[str, Cells], left_out: Mapping[int, set[str]] | None = None) -> list[bytes]:
    """One for each row. `left_out` has, by a row's number, the fields that it goes without."""

    def template(absent: frozenset[str]) -> bytes:
        members, comma = [], b""
        for name, cells in fields.items():
            if name in absent:
                members.append(b"%.0b")  # takes its value, and prints none of it
            else:
                label = encode_json(name).replace(b"%", b"%%")
                members += comma, label, b':"%b"' if cells.lack_quotes else b":%b"
                comma = b","
        return b"{%b}" % b"".join(members)

    columns = [cells.texts for cells in fields.values()]
    templates = [template(frozenset())] * len(columns[0])
    if left_out:
        without = cache(template)
        for row, names in left_out.items():
            templates[row] = without(frozenset(names))
    return list(map(mod, templates, zip(*columns, strict=True)))


def _stands_in_quotes(text: bytes) -> bool:
    try:
        text.decode()
    except UnicodeDecodeError:
        return False
    return not any(map(text.__contains__, _NEEDS_ESCAPING))
