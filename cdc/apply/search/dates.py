"""Writes a time in a form that a `date` field of an existing mapping accepts."""

import re
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from operator import attrgetter
from typing import Any

_EPOCH, _MILLISECOND = datetime(1970, 1, 1), timedelta(milliseconds=1)
_DEFAULT_FORMAT = "strict_date_optional_time||epoch_millis"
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
    formats = field.get("format", _DEFAULT_FORMAT).split("||")
    takes_milliseconds, printed = "epoch_millis" in formats, _printer(formats[0].removeprefix("strict_"))

    def write(value: Any) -> Any:
        try:
            if not isinstance(value, str):
                return value if takes_milliseconds else printed(_EPOCH + _MILLISECOND * int(value))
            if value.startswith("0000-00-00"):
                return None
            moment = datetime.fromisoformat(value)
            return printed(moment.astimezone(UTC).replace(tzinfo=None) if moment.tzinfo else moment)
        except (ValueError, TypeError, OverflowError, AttributeError):
            return value  # the server will say what it makes of it

    return write


def _printer(pattern: str) -> Callable[[datetime], str | int]:
    if unit := {"epoch_millis": _MILLISECOND, "epoch_second": timedelta(seconds=1)}.get(pattern):
        return lambda moment: (moment - _EPOCH) // unit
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
