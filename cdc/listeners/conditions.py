"""A condition's values as the decoder gives them for one column, so that `1` and `"1"` are the same."""

import ipaddress
import json
import math
import re
import struct
import uuid
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from functools import partial

from cdc.binlog.charsets import as_stored
from cdc.binlog.rows.numbers import shortest_float
from cdc.binlog.table_schema import Column, Value
from cdc.config.declarations import NOT_NULL, NotNull, Wanted
from cdc.config.model import suggestion
from cdc.listeners.values import BINARY, BYTES, INTEGERS

NULL_WORDS = {"NULL": None, "NOT NULL": NOT_NULL}

_TEXT = frozenset({"char", "varchar", "tinytext", "text", "mediumtext", "longtext"})
_INTEGER_BITS = {"tinyint": 8, "smallint": 16, "mediumint": 24, "int": 32, "bigint": 64}
_YEARS = range(1901, 2156)
_MOST_DIGITS = 65
_MOST_HOURS = 838
_DATE = r"([0-9]{4}-(?:0[0-9]|1[0-2])-(?:[0-2][0-9]|3[01]))"
_FRACTION = r"(?:\.([0-9]+))?"
_DATETIME = re.compile(rf"{_DATE}(?:[ T]((?:[01][0-9]|2[0-3]):[0-5][0-9])(:[0-5][0-9])?{_FRACTION})?")
_TIME = re.compile(rf"(-?)([0-9]{{1,3}})(:[0-5][0-9])(:[0-5][0-9])?{_FRACTION}")


class ImpossibleValueError(ValueError):
    """The column can never hold the value. The text says what it can hold."""


class NotANumberError(ImpossibleValueError):
    """No change to the column's size would help."""


def as_decoded(wanted: Wanted, column: Column) -> Value | NotNull:
    if isinstance(wanted, str) and not _may_hold_text(wanted, column):
        wanted = NULL_WORDS.get(wanted.upper(), wanted)
    if wanted is None and not column.nullable:
        raise ImpossibleValueError("The column is NOT NULL.")
    if wanted is None or wanted is NOT_NULL:
        return wanted
    return _READERS.get(column.type, lambda text, column: text)(str(wanted), column)


def _may_hold_text(text: str, column: Column) -> bool:
    return (
        column.type in _TEXT
        or column.type in BINARY
        or text in column.labels
        or (column.type == "json" and text == "null")
    )


def _number(text: str, column: Column) -> Decimal:
    try:
        number = Decimal(text)
    except InvalidOperation:
        number = Decimal("NaN")
    if not number.is_finite():
        raise NotANumberError("Give a number that fits the column.")
    return number


def _fixed_point(text: str, column: Column) -> str:
    number = _number(text, column)
    # The size comes first: 1e999999999 would be written out in full.
    if number and number.adjusted() >= _MOST_DIGITS:
        raise ImpossibleValueError("Give a number that fits the column.")
    written = f"{number or Decimal(0):.{column.scale or 0}f}"
    if Decimal(written) != number:
        raise NotANumberError(f"Give a number with at most {column.scale or 0} places after the point.")
    return written


def _integer(text: str, column: Column) -> int:
    number = int(_fixed_point(text, column))
    if column.type == "year":
        if number in _YEARS or number == 0 or column.length == 2:
            return number
        least, most = _YEARS[0], _YEARS[-1]
    elif column.type == "bit":
        least, most = 0, 2 ** (column.length or 64) - 1
    else:
        size = 2 ** _INTEGER_BITS[column.type]
        least, most = (0, size - 1) if column.unsigned else (-size // 2, size // 2 - 1)
    if not least <= number <= most:
        raise ImpossibleValueError(f"Give a number from {least} to {most}.")
    return number


def _decimal(text: str, column: Column) -> str:
    written = _fixed_point(text, column)
    whole_digits = (column.length or _MOST_DIGITS) - (column.scale or 0)
    if len(written.partition(".")[0].lstrip("-0")) > whole_digits:
        raise ImpossibleValueError(f"Give a number with at most {whole_digits} digits before the point.")
    _check_sign(Decimal(written), column)
    return written.zfill((column.length or 0) + bool(column.scale)) if column.zerofill else written


def _floating(text: str, column: Column) -> float:
    number = float(_number(text, column))
    _check_sign(number, column)
    try:
        [stored] = struct.unpack("<f", struct.pack("<f", number)) if column.type == "float" else [number]
    except OverflowError:
        stored = math.inf
    if not math.isfinite(stored):
        raise ImpossibleValueError("Give a number that fits the column.")
    if column.scale is not None and round(number, column.scale) != number:
        raise ImpossibleValueError(f"Give a number with at most {column.scale} places after the point.")
    if column.type == "float" and shortest_float(stored) != number:
        raise ImpossibleValueError(f"The nearest that it can hold is {shortest_float(stored)}.")
    return number


def _check_sign(number: Decimal | float, column: Column) -> None:
    if column.unsigned and number < 0:
        raise ImpossibleValueError("The column is UNSIGNED.")


def _text(text: str, column: Column) -> str:
    if column.type in ("char", "varchar") and column.length is not None and len(text) > column.length:
        raise ImpossibleValueError(f"It holds at most {column.length} characters.")
    if column.type == "char" and text.endswith(" "):
        raise ImpossibleValueError("A CHAR has no spaces at its end.")
    if column.charset and as_stored(column.charset, text) not in (text, None):
        raise ImpossibleValueError(f"Its character set, {column.charset}, lacks a character of that text.")
    return text


def _binary(text: str, column: Column) -> bytes:
    value = text.encode()
    if column.type in ("binary", "varbinary") and column.length is not None and len(value) > column.length:
        raise ImpossibleValueError(f"It holds at most {column.length} bytes.")
    return value.ljust(column.length or 0, b"\0") if column.type == "binary" else value


def _labels(text: str, column: Column) -> str | bytes:
    # The empty text is the empty SET, and what an ENUM stores for a wrong label outside strict mode.
    given = [] if not text else text.split(",") if column.type == "set" else [text]
    # MySQL 5.7's catalog hides some labels.
    if column.labels and None not in column.labels:
        labels = [label for label in column.labels if label is not None]
        for label in given:
            if label not in labels:
                raise ImpossibleValueError(suggestion(label, labels))
        text = ",".join(label for label in dict.fromkeys(labels) if label in given)
    return text if column.charset else text.encode()


def _date(text: str, column: Column) -> str:
    if not re.fullmatch(_DATE, text):
        raise ImpossibleValueError('Write a date as "2024-05-17".')
    return text


def _datetime(text: str, column: Column) -> str:
    if not (found := _DATETIME.fullmatch(text)):
        zone = ", in UTC" * (column.type == "timestamp")
        raise ImpossibleValueError(f'Write a date and time as "2024-05-17 09:30:00"{zone}.')
    return f"{found[1]} {found[2] or '00:00'}{found[3] or ':00'}{_fraction(found[4], column)}"


def _time(text: str, column: Column) -> str:
    if not (found := _TIME.fullmatch(text)) or int(found[2]) > _MOST_HOURS:
        raise ImpossibleValueError(f'Write a time as "09:30:00", with at most {_MOST_HOURS} hours.')
    return f"{found[1]}{int(found[2]):02}{found[3]}{found[4] or ':00'}{_fraction(found[5], column)}"


def _fraction(digits: str | None, column: Column) -> str:
    digits, places = (digits or "").rstrip("0"), column.length or 0
    if len(digits) > places:
        raise ImpossibleValueError(f"It holds {places} digits after the seconds.")
    return f".{digits.ljust(places, '0')}" if places else ""


def _well_formed(parse: Callable[[str], object], example: str, text: str, column: Column) -> str:
    try:
        parsed = parse(text)
    except (ValueError, RecursionError):
        raise ImpossibleValueError(f"Write it as the server prints it, such as {example}.") from None
    return str(parsed) if column.type == "uuid" else text


def _opaque(text: str, column: Column) -> Value:
    raise ImpossibleValueError("A condition can only ask whether such a column is NULL.")


_READERS: dict[str, Callable[[str, Column], Value]] = {
    **dict.fromkeys(INTEGERS, _integer),
    **dict.fromkeys(("float", "double"), _floating),
    "decimal": _decimal,
    **dict.fromkeys(_TEXT, _text),
    **dict.fromkeys(BINARY, _binary),
    **dict.fromkeys(BYTES - BINARY, _opaque),
    **dict.fromkeys(("enum", "set"), _labels),
    "date": _date,
    **dict.fromkeys(("datetime", "timestamp"), _datetime),
    "time": _time,
    "json": partial(_well_formed, json.loads, """'{"a": 1}' or '"text"'"""),
    "uuid": partial(_well_formed, uuid.UUID, '"123e4567-e89b-12d3-a456-426614174000"'),
    "inet4": partial(_well_formed, ipaddress.IPv4Address, '"192.0.2.1"'),
    "inet6": partial(_well_formed, ipaddress.IPv6Address, '"2001:db8::1"'),
}
