"""Dates and times as text. They are not Python's types: a month can be 0, and a TIME 838 hours.

Each `…_reader` takes the digits after the seconds. It returns how many bytes the type takes, and
the function from them to its text. A part that is out of range is missing from its table.
"""

import time
from collections.abc import Callable
from functools import cache, lru_cache

from cdc.binlog.events import MalformedError

Reader = tuple[int, Callable[[bytes], str]]

# Keyed by the bits that hold the two parts.
_DAY_HOUR = {day << 5 | hour: f"-{day:02} {hour:02}" for day in range(32) for hour in range(24)}
_MINUTE_SECOND = {
    minute << 6 | second: f":{minute:02}:{second:02}" for minute in range(60) for second in range(60)
}
_SECOND_OF_HOUR = list(_MINUTE_SECOND.values())
_MONTH_DAY = {month << 5 | day: f"-{month:02}-{day:02}" for month in range(13) for day in range(32)}
_DATETIME_SIGN = 1 << 39
_MOST_HOURS = 838
_MOST_YEARS = 9999
_MARIADB_DATETIME_BYTES = (5, 6, 6, 7, 7, 7, 8)
_MARIADB_TIME_BYTES = (3, 4, 4, 5, 5, 5, 6)
_from_bytes = int.from_bytes  # looking it up on `int` takes as long as calling it


def year(stored: int) -> int:
    return stored and 1900 + stored


@lru_cache(maxsize=4096)
def date(raw: bytes) -> str:
    bits = _from_bytes(raw, "little")
    return _year(bits >> 9) + _MONTH_DAY[bits & 0x1FF]


def packed_datetime(bits: int) -> str:
    return f"{_year_month(bits >> 22)}{_DAY_HOUR[bits >> 12 & 0x3FF]}{_MINUTE_SECOND[bits & 0xFFF]}"


def packed_time(bits: int) -> str:
    if bits >> 12 > _MOST_HOURS:
        raise MalformedError("a TIME is out of range")
    return f"{bits >> 12:02}{_MINUTE_SECOND[bits & 0xFFF]}"


def timestamp(seconds: int) -> str:
    if not seconds:
        return "0000-00-00 00:00:00"
    return _epoch_hour(seconds // 3600) + _SECOND_OF_HOUR[seconds % 3600]


def fraction(stored: int, stored_digits: int, digits: int) -> str:
    text = f"{stored}".zfill(stored_digits)
    if len(text) > stored_digits:
        raise MalformedError("a fraction of a second is out of range")
    return "." + (text if digits == stored_digits else text[:digits])


@cache
def datetime_reader(digits: int) -> Reader:
    if not digits:
        return 5, lambda raw: packed_datetime(_from_bytes(raw) - _DATETIME_SIGN)
    width, bits, mask = _fraction_layout(digits)

    def read(raw: bytes) -> str:
        stored = _from_bytes(raw)
        return packed_datetime((stored >> bits) - _DATETIME_SIGN) + fraction(stored & mask, 2 * width, digits)

    return 5 + width, read


@cache
def timestamp_reader(digits: int, mariadb_old: bool = False) -> Reader:
    if not digits:
        return 4, lambda raw: timestamp(_from_bytes(raw))
    width, bits, mask = _fraction_layout(digits)
    stored_digits = digits if mariadb_old else 2 * width

    def read(raw: bytes) -> str:
        stored = _from_bytes(raw)
        seconds = stored >> bits
        # MariaDB takes the first second of 1970 if it has a fraction.
        whole = timestamp(seconds) if seconds or not stored else "1970-01-01 00:00:00"
        return whole + fraction(stored & mask, stored_digits, digits)

    return 4 + width, read


@cache
def time_reader(digits: int) -> Reader:
    width, bits, mask = _fraction_layout(digits)
    zero = 1 << 23 + bits

    def read(raw: bytes) -> str:
        stored = _from_bytes(raw) - zero
        sign, stored = ("-", -stored) if stored < 0 else ("", stored)
        whole = sign + packed_time(stored >> bits)
        return whole + fraction(stored & mask, 2 * width, digits) if digits else whole

    return 3 + width, read


# The formats of tables made before MySQL 5.6.4 or MariaDB 10.1.2. Only MariaDB's have fractions.


def old_timestamp_reader(digits: int) -> Reader:
    if digits:
        return timestamp_reader(digits, mariadb_old=True)
    return 4, lambda raw: timestamp(_from_bytes(raw, "little"))


def old_datetime_reader(digits: int) -> Reader:
    def read_decimal(raw: bytes) -> str:
        years, month, *rest = _split(_from_bytes(raw, "little"), 100, 100, 100, 100, 100)
        if month > 12:
            raise MalformedError("a month is out of range")
        return _datetime(years * 13 + month, *rest)

    def read_counted(raw: bytes) -> str:
        *whole, part = _split(_from_bytes(raw), 32, 24, 60, 60, 10**digits)
        return _datetime(*whole) + fraction(part, digits, digits)

    return (_MARIADB_DATETIME_BYTES[digits], read_counted) if digits else (8, read_decimal)


def old_time_reader(digits: int) -> Reader:
    def read(raw: bytes) -> str:
        if digits:
            stored = _from_bytes(raw) - (_MOST_HOURS + 1) * 3600 * 10**digits
        else:
            stored = _from_bytes(raw, "little", signed=True)
        base = 60 if digits else 100
        hours, minute, second, part = _split(abs(stored), base, base, 10**digits)
        whole = ("-" if stored < 0 else "") + packed_time(hours << 12 | _minute_second_bits(minute, second))
        return whole + fraction(part, digits, digits) if digits else whole

    return _MARIADB_TIME_BYTES[digits], read


def _split(number: int, *bases: int) -> list[int]:
    """The digits of a number in mixed bases, after what is left above them."""
    parts = []
    for base in reversed(bases):
        number, part = divmod(number, base)
        parts.append(part)
    return [number, *reversed(parts)]


def _datetime(months: int, day: int, hour: int, minute: int, second: int) -> str:
    if day > 31 or hour > 23:
        raise MalformedError("a DATETIME is out of range")
    return packed_datetime(months << 22 | day << 17 | hour << 12 | _minute_second_bits(minute, second))


def _minute_second_bits(minute: int, second: int) -> int:
    if minute > 59 or second > 59:
        raise MalformedError("a time is out of range")
    return minute << 6 | second


def _fraction_layout(digits: int) -> tuple[int, int, int]:
    """The bytes, bits and mask of a fraction. Each byte holds two digits."""
    width = (digits + 1) // 2
    return width, 8 * width, (1 << 8 * width) - 1


def _year(years: int) -> str:
    if not 0 <= years <= _MOST_YEARS:
        raise MalformedError("a year is out of range")
    return str(years).zfill(4)


@lru_cache(maxsize=4096)
def _year_month(months: int) -> str:
    return f"{_year(months // 13)}-{months % 13:02}"


@lru_cache(maxsize=4096)
def _epoch_hour(hours: int) -> str:
    return time.strftime("%Y-%m-%d %H", time.gmtime(hours * 3600))
