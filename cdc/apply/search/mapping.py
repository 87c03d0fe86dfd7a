"""A mapping's fields by their dotted paths, at any depth."""

from collections.abc import Iterator, Mapping
from typing import Any

Field = dict[str, Any]
Fields = dict[str, Field]

DATE_TYPES = {"date", "date_nanos"}
OBJECT_TYPES = {"object", "nested"}
INTEGER_BITS = {"long": 63, "integer": 31, "short": 15, "byte": 7, "unsigned_long": 64}
NUMBER_TYPES = {*INTEGER_BITS, "double", "float", "half_float", "scaled_float"}
TEXT_TYPES = {
    "text", "keyword", "wildcard", "constant_keyword", "match_only_text", "search_as_you_type", "token_count",
    "annotated_text", "semantic_text", "icu_collation_keyword", "version",
}  # fmt: skip
_DYNAMIC_TEXT = {"type": "text", "fields": {"keyword": {"type": "keyword", "ignore_above": 256}}}
# What the server makes of a field that a document brings along.
DYNAMIC_FIELDS = [_DYNAMIC_TEXT, *({"type": kind} for kind in ("long", "float", "boolean", "date"))]


def type_of(field: Field) -> str:
    return str(field.get("type", "object"))


def parents(path: str) -> Iterator[str]:
    """The outermost first."""
    return (path[:end] for end, character in enumerate(path) if character == ".")


def by_path(properties: Mapping[str, Field], prefix: str = "") -> Fields:
    """An object comes before its fields, and without them."""
    fields: Fields = {}
    for name, field in properties.items():
        for parent in parents(name):
            fields.setdefault(prefix + parent, {})
        if isinstance(field, dict) and isinstance(inner := field.get("properties"), dict):
            fields[prefix + name] = {key: value for key, value in field.items() if key != "properties"}
            fields |= by_path(inner, f"{prefix}{name}.")
        elif isinstance(field, dict):
            fields[prefix + name] = field
    return fields


def as_properties(added: Fields, present: Fields) -> dict[str, Any]:
    """For a request that adds fields. It must repeat the type of each object on the way to one."""
    top: dict[str, Any] = {}
    for path, field in added.items():
        level = top
        for parent in parents(path):
            known = {"type": type_of(present.get(parent, {}))}
            level = level.setdefault(parent.rpartition(".")[2], known).setdefault("properties", {})
        level[path.rpartition(".")[2]] = dict(field)
    return top


def has_room_for(path: str, fields: Fields) -> bool:
    """Whether it is absent, and lies in nothing but objects."""
    around = (fields[each] for each in parents(path) if each in fields)
    return path not in fields and all(
        type_of(each) in OBJECT_TYPES and is_on(each.get("enabled", True)) for each in around
    )


def would_be_guessed(path: str, fields: Fields, is_dynamic: bool) -> bool:
    """Whether a document would add this field. `is_dynamic` is said of the top level."""
    for parent in parents(path):
        is_dynamic = is_on(fields.get(parent, {}).get("dynamic", is_dynamic))
    return is_dynamic and has_room_for(path, fields)


def is_on(option: object) -> bool:
    """The server gives some flags back as text."""
    return option in (True, "true")
