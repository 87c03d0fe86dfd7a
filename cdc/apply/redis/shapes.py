"""What an entry is in Redis. One that is not a string travels as JSON, which a script takes apart."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from cdc.apply.views.query_result import QueryResult, encode_json, json_cells, json_objects, plain_texts
from cdc.apply.views.target import Entry, InvalidEntryError

Texts = tuple[bytes | None, ...]


class Shape(NamedTuple):
    type: str  # as Redis calls it
    columns: tuple[str, ...] | None  # what the query must select, if that is fixed
    rows: Callable[[QueryResult], Sequence[Any]]
    entry_of: Callable[[list[Any]], Entry]  # from one key's rows
    read: str = ""  # the arguments of the command that gives all of one, after its name
    stored: Callable[[list[bytes]], Entry] = lambda _: None  # the entry, from that reply


def _objects(found: QueryResult) -> list[bytes]:
    return json_objects({name: json_cells(column) for name, column in found.columns.items()})


def _texts(found: QueryResult) -> list[Texts]:
    return list(zip(*map(plain_texts, found.columns.values()), strict=True))


def _first_texts(found: QueryResult) -> list[bytes | None]:
    return plain_texts(next(iter(found.columns.values())))


def _fields(found: QueryResult) -> list[list[bytes]]:
    names = [name.encode() for name in found.columns]
    return [
        [it for pair in zip(names, row, strict=True) if pair[1] is not None for it in pair if it is not None]
        for row in _texts(found)
    ]


def _only(rows: list[Any]) -> Any:
    if len(rows) > 1:
        raise InvalidEntryError(f"the query gave {len(rows)} rows, and this `shape` holds one")
    return rows[0] if rows else None


def _decoded(texts: Sequence[bytes | None]) -> list[str]:
    return [text.decode(errors="replace") for text in texts if text is not None]


def _as_hash(flat: list[bytes] | None) -> Entry:
    texts = _decoded(flat or ())
    return encode_json(dict(sorted(zip(texts[::2], texts[1::2], strict=True)))) if texts else None


def _as_list(values: Sequence[bytes | None]) -> Entry:
    return encode_json(texts) if (texts := _decoded(values)) else None


def _as_set(values: Sequence[bytes | None]) -> Entry:
    return encode_json(members) if (members := sorted(set(_decoded(values)))) else None


def _as_sorted_set(rows: Sequence[Texts]) -> Entry:
    scores: dict[str, str] = {}
    for member, text in (row for row in rows if None not in row):
        try:
            if math.isnan(score := float(text or b"") + 0.0):
                raise ValueError
        except ValueError:
            raise InvalidEntryError("the query gave a score that is not a number") from None
        if scores.setdefault(_decoded([member])[0], repr(score)) != repr(score):
            raise InvalidEntryError("the query gave one member two scores")
    return encode_json(dict(sorted(scores.items()))) if scores else None


SHAPES = {
    "rows": Shape("string", None, _objects, lambda rows: b"[%b]" % b",".join(rows)),
    "row": Shape("string", None, _objects, _only),
    "value": Shape("string", ("the value",), _first_texts, _only),
    "hash": Shape("hash", None, _fields, lambda rows: _as_hash(_only(rows)), "'HGETALL', name", _as_hash),
    "list": Shape("list", ("the item",), _first_texts, _as_list, "'LRANGE', name, 0, -1", _as_list),
    "set": Shape("set", ("the member",), _first_texts, _as_set, "'SMEMBERS', name", _as_set),
    "sorted_set": Shape(
        "zset",
        ("the member", "its score"),
        _texts,
        _as_sorted_set,
        "'ZRANGE', name, 0, -1, 'WITHSCORES'",
        lambda flat: _as_sorted_set(list(zip(flat[::2], flat[1::2], strict=True))),
    ),
}
