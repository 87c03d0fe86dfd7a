"""Fits a value to its field's type, at any depth. What cannot be fitted is left for the server to judge."""

import base64
import math
import re
from collections.abc import Callable
from datetime import UTC, datetime, time, timedelta
from decimal import Decimal
from functools import cache, partial
from operator import attrgetter
from typing import Any

from cdc.apply.search.geojson import from_well_known_text
from cdc.apply.search.mapping import (
    DATE_TYPES,
    NUMBER_TYPES,
    OBJECT_TYPES,
    TEXT_TYPES,
    Field,
    Fields,
    is_on,
    parents,
    type_of,
)
from cdc.apply.views.query_result import encode_json, exact_json
from cdc.listeners.values import SRID_BYTES, well_known_text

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


_WEB_MERCATOR = (3857).to_bytes(SRID_BYTES, "little")
_EARTH_RADIUS_METRES = 6_378_137
_NUMBER = r"-?[0-9]+(?:\.[0-9]+)?"
_POSITION = re.compile(f"({_NUMBER}) ({_NUMBER})")
_STORED_POINTS = re.compile(rf"(?:MULTI)?POINT \({_POSITION.pattern}(?:, {_POSITION.pattern})*\)")
_BRACKETED_POINTS = re.compile(r"(?<=MULTIPOINT \()\([^()]*\)(?:, \([^()]*\))*")


def geometry_text(stored: bytes) -> str | None:
    text = well_known_text(stored)
    if not _POSITION.search(text):
        return None
    # Elasticsearch reads a MULTIPOINT only with no brackets around each point.
    return _BRACKETED_POINTS.sub(lambda points: re.sub("[()]", "", points[0]), text)


def geographic_text(stored: bytes) -> str | None:
    """The projection of web maps is undone. Any other is left to the query."""
    text = geometry_text(stored)
    return _POSITION.sub(_unprojected, text) if text and stored.startswith(_WEB_MERCATOR) else text


def _unprojected(position: re.Match[str]) -> str:
    east, north = (float(metres) / _EARTH_RADIUS_METRES for metres in position.groups())
    return f"{math.degrees(east):.8f} {math.degrees(math.asin(math.tanh(north))):.8f}"


def as_point(value: Any) -> Any:
    if isinstance(value, str) and _STORED_POINTS.fullmatch(value):
        points = [{"lat": lat, "lon": lon} for lon, lat in _positions(value)]
        return points[0] if len(points) == 1 else points
    if not isinstance(value, dict):
        return value
    if "coordinates" in value and value.get("type") in ("Point", "MultiPoint"):
        return value["coordinates"]
    return None if any(value.get(axis, 0) is None for axis in ("lat", "lon")) else value


def as_shape(value: Any) -> Any:
    # MySQL's GeoJSON has members that the server refuses, as it should a shape that is not in degrees.
    if isinstance(value, dict) and is_in_degrees(encode_json(value).decode().replace(",", " ")):
        return {name: each for name, each in value.items() if name not in ("crs", "bbox")}
    return value


def is_in_degrees(text: str) -> bool:
    """The server would wrap a shape in metres around the globe, and say nothing."""
    return all(abs(lon) <= 180 and abs(lat) <= 90 for lon, lat in _positions(text))


def _positions(text: str) -> list[tuple[float, float]]:
    return [(float(x), float(y)) for x, y in _POSITION.findall(text)]


Fit = Callable[[Any], Any]

# The server itself takes "true" and "false".
_BOOLEAN_WORDS = {
    **dict.fromkeys(("1", "true", "t", "yes", "y", "on"), True),
    **dict.fromkeys(("0", "false", "f", "no", "n", "off"), False),
}
_BITS_IN_JSON = re.compile(r"base64:type16:((?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?)")


class Fitter:
    def __init__(self, fields: Fields, is_before_6_2: bool) -> None:
        self.fields = fields
        self._is_before_6_2 = is_before_6_2
        self._fits: dict[str, Fit] = {}

    def fit_for(self, path: str) -> Fit:
        if path not in self.fields:  # names can come from rows, so these are not remembered
            return _as_it_is
        if path not in self._fits:
            self._fits[path] = self._new_fit(path, self.fields[path])
        return self._fits[path]

    def holder_of(self, name: str, prefix: str = "") -> str | None:
        """For `spot.lat`, `spot` if the server takes that field only as a whole. It nests the rest itself."""
        fields = ((parent, self.fields.get(prefix + parent, {})) for parent in parents(name))
        return next((parent for parent, field in fields if type_of(field) != "object"), None)

    def _new_fit(self, path: str, field: Field) -> Fit:
        kind = type_of(field)
        if kind in ("binary", "completion") or not is_on(field.get("enabled", True)):
            return _as_it_is
        if kind in TEXT_TYPES:
            return _each(_as_text, reads_json=False)
        if kind in OBJECT_TYPES:
            return _each(partial(self._as_object, f"{path}."))
        if kind in DATE_TYPES:
            write = date_writer(field)
            return _each((lambda each: _whole(write(each))) if self._is_before_6_2 else write)
        if kind == "date_range":
            return _each(partial(_as_range, date_writer(field)))
        if kind in NUMBER_TYPES:
            return _each(_as_number)
        if kind == "geo_shape" and self._is_before_6_2:
            return _each(lambda each: (from_well_known_text if isinstance(each, str) else as_shape)(each))
        return _each(
            {"boolean": _as_boolean, "geo_point": as_point, "geo_shape": as_shape}.get(kind, _as_it_is)
        )

    def _as_object(self, prefix: str, value: Any) -> Any:
        if not isinstance(value, dict):
            return None if value == "" else value
        members: dict[str, Any] = {}
        for name, each in value.items():
            if "." in name and (holder := self.holder_of(name, prefix)) and holder not in value:
                members.setdefault(holder, {})[name[len(holder) + 1 :]] = each
            else:
                members[name] = each
        return {name: self.fit_for(prefix + name)(each) for name, each in members.items()}


def parsed_json(text: Any) -> Any:
    """The text itself if it is not JSON."""
    try:
        return exact_json.decode(text) if isinstance(text, str) else text
    except (ValueError, RecursionError):
        return text


def _each(fit_one: Fit, *, reads_json: bool = True) -> Fit:
    """Any field also takes an array of its values."""

    def fit(value: Any) -> Any:
        if reads_json and isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
            value = parsed_json(value)
        if isinstance(value, list):
            return list(map(fit, value))
        return None if value is None else fit_one(value)

    return fit


def _as_it_is(value: Any) -> Any:
    return value


def _whole(value: Any) -> Any:
    return int(value) if isinstance(value, Decimal | float) else value


def _as_text(value: Any) -> Any:
    return encode_json(value).decode() if isinstance(value, dict) else value


def _as_number(value: Any) -> Any:
    if isinstance(value, str) and (bits := _BITS_IN_JSON.fullmatch(value)):
        return int.from_bytes(base64.b64decode(bits[1]))
    return int(value) if isinstance(value, bool) else value


def _as_boolean(value: Any) -> Any:
    value = _as_number(value)
    if isinstance(value, str):
        return value if value in ("true", "false") else _BOOLEAN_WORDS.get(value.lower(), value or None)
    return bool(value) if isinstance(value, int | float | Decimal) else value


def _as_range(fit: Fit, value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    return {bound: None if each is None else fit(each) for bound, each in value.items()}
