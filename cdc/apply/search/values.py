"""Fits a value to its field's type, at any depth. What cannot be fitted is left for the server to judge."""

import base64
import re
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Any

from cdc.apply.search.dates import date_writer
from cdc.apply.search.geometry import as_point, as_shape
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
from cdc.apply.views.json_rows import encode_json, exact_json

Fit = Callable[[Any], Any]

# The server itself takes "true" and "false".
_BOOLEAN_WORDS = {
    **dict.fromkeys(("1", "true", "t", "yes", "y", "on"), True),
    **dict.fromkeys(("0", "false", "f", "no", "n", "off"), False),
}
_BITS_IN_JSON = re.compile(r"base64:type16:((?:[A-Za-z0-9+/]{4})*(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?)")


class Fitter:
    def __init__(self, fields: Fields) -> None:
        self.fields = fields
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
            return _each(date_writer(field))
        if kind == "date_range":
            return _each(partial(_as_range, date_writer(field)))
        if kind in NUMBER_TYPES:
            return _each(_as_number)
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
