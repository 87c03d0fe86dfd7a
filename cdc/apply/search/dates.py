"""Writes a time in a form that a `date` field accepts."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, time, timedelta
from functools import cache
from operator import attrgetter
from typing import Any

_EPOCH, _MILLISECOND = datetime(1970, 1, 1), timedelta(milliseconds=1)
_DEFAULT_FORMAT = "strict_date_optional_time||epoch_millis"
_NANOS_FORMAT = "strict_date_optional_time_nanos||epoch_millis"
_MOST_SECONDS = 10**11  # the year 5138 in seconds, and 1973 in milliseconds
_MYSQL_DATE = re.compile(r"\d{4}-\d\d-\d\d(?: \d\d:\d\d:\d\d(?:\.\d+)?)?")
_ISO = "yyyy-MM-dd'T'HH:mm:ss"
_NAMED = {
    "date_optional_time": f"{_ISO}.SSSXXX",
    "date_optional_time_nanos": f"{_ISO}.SSSSSSXXX",
    "date_time": f"{_ISO}.SSSXXX",
    "date_time_no_millis": f"{_ISO}XXX",
    "date_hour_minute_second": _ISO,
    "date_hour_minute_second_millis": f"{_ISO}.SSS",
    "date_hour_minute_second_fraction": f"{_ISO}.SSS",
    "date_hour_minute": "yyyy-MM-dd'T'HH:mm",
    "date": "yyyy-MM-dd",
    "year_month_day": "yyyy-MM-dd",
    "basic_date": "yyyyMMdd",
    "basic_date_time": "yyyyMMdd'T'HHmmss.SSSXXX",
    "basic_date_time_no_millis": "yyyyMMdd'T'HHmmssXXX",
}
_PARTS = dict.fromkeys("yuY", "year") | {"M": "month", "d": "day", "H": "hour", "m": "minute", "s": "second"}
_TOKEN = re.compile(r"'([^']*)'|([A-Za-z])\2*|[\[\]]")


def date_writer(field: dict[str, Any]) -> Callable[[Any], Any]:
    """Takes epoch milliseconds, or a DATE or DATETIME as text, which is read as UTC."""
    default = _NANOS_FORMAT if field.get("type") == "date_nanos" else _DEFAULT_FORMAT
    formats = [each.removeprefix("strict_") for each in field.get("format", default).split("||")]
    takes_milliseconds, printed = "epoch_millis" in formats, _printer(formats[0])
    # In "yyyy-MM-dd||yyyy-MM-dd HH:mm:ss", the first would drop the time of day.
    timed = next((_printer(each) for each in formats if _has_time(each)), printed)
    digits = len(pattern) if (pattern := _NAMED.get(formats[0], formats[0])).isalpha() else None

    def from_number(number: Any) -> Any:
        is_seconds = formats[0] == "epoch_second" and abs(number) < _MOST_SECONDS
        if takes_milliseconds or is_seconds or len(str(number)) == digits:  # as 20270102 for yyyyMMdd
            return number
        return timed(_EPOCH + _MILLISECOND * int(number))

    def from_text(text: str) -> Any:
        if text.isdigit() and len(text) != len("yyyyMMdd"):
            return text
        try:
            moment = datetime.fromisoformat(text)
        except ValueError:
            # MySQL can store 0000-00-00, 2027-00-00 and 2027-02-30.
            return None if not text or _MYSQL_DATE.fullmatch(text) else text
        if moment.tzinfo:
            moment = moment.astimezone(UTC).replace(tzinfo=None)
        return (printed if timed is printed or moment.time() == time.min else timed)(moment)

    def write(value: Any) -> Any:
        try:
            return from_text(value) if isinstance(value, str) else from_number(value)
        except (ValueError, TypeError, OverflowError, AttributeError):
            return value  # the server will say what it makes of it

    return write


def _has_time(pattern: str) -> bool:
    return pattern.startswith("epoch_") or "HH" in _NAMED.get(pattern, pattern)


@cache
def _printer(pattern: str) -> Callable[[datetime], str | int]:
    if unit := {"epoch_millis": _MILLISECOND, "epoch_second": timedelta(seconds=1)}.get(pattern):
        return lambda moment: (moment - _EPOCH) // unit
    if _NAMED.get(pattern) == f"{_ISO}.SSSXXX":  # the default, and several times as fast this way
        return lambda moment: moment.isoformat(timespec="milliseconds") + "Z"
    getters: list[Callable[[datetime], int]] = []

    def placeholder(token: re.Match[str]) -> str:
        letter, width = token[2], len(token[0])
        if not letter:
            return token[1] or ""
        if letter in "XZ":
            return "Z" if letter == "X" else "+0000"
        getters.append(_getter(letter, width))
        return f"%0{width}d"

    template = _TOKEN.sub(placeholder, _NAMED.get(pattern, pattern).replace("%", "%%"))
    return lambda moment: template % tuple([get(moment) for get in getters])


def _getter(letter: str, width: int) -> Callable[[datetime], int]:
    if letter == "S":
        return lambda moment: moment.microsecond * int(10**width) // 1_000_000
    part = _PARTS.get(letter, "unknown")  # which no time has, so the value goes as it is
    if part == "year" and width == 2:
        return lambda moment: moment.year % 100
    return attrgetter(part)
