"""The changes that `binlog_row_value_options=PARTIAL_JSON` logs in place of a document."""

import json
import re
from collections.abc import Mapping
from typing import Any, cast

import msgspec

from cdc.binlog.events import ByteCursor, MalformedError

_REPLACE, _INSERT, _REMOVE = range(3)
_LEG = re.compile(
    rb'\.(?P<quoted>"(?:[^"\\]|\\.)*")|\.(?P<name>[^.\["]+)|\[(?P<index>\d{1,10}|last(?:-\d{1,10})?)\]'
)
_MOST_LEGS = 200  # twice the server's greatest depth

_Leg = str | int  # a key, or an index that is negative if it counts from the end
# Only the containers along a path are opened. All else stays the text that the server prints.
_Tree = msgspec.Raw | list["_Tree"] | dict[str, "_Tree"]
_open = msgspec.json.Decoder(list[msgspec.Raw] | dict[str, msgspec.Raw]).decode


class Patch:
    """Stands in a row until its `parts`, which are stored documents, have been printed."""

    def __init__(self, document: bytes, diffs: bytes) -> None:
        self.parts = [document]
        self._changes: list[tuple[int, list[_Leg]]] = []
        cursor = ByteCursor(diffs)
        while cursor:
            operation, legs = cursor.integer(), _legs(cursor.counted())
            if operation != _REPLACE and not (legs and operation in (_INSERT, _REMOVE)):
                raise MalformedError(
                    f"a JSON change has the operation {operation}, which does not apply to its path"
                )
            self._changes.append((operation, legs))
            if operation != _REMOVE:
                self.parts.append(cursor.counted())

    def applied(self, text_of: Mapping[bytes, str]) -> str:
        values = (msgspec.Raw(text_of[part]) for part in self.parts)
        # In a list, the root has a place to be replaced in, like any other value.
        holder: list[_Tree] = [next(values)]
        for operation, legs in self._changes:
            parent, place = _find(holder, legs[:-1] if operation == _INSERT else legs)
            if operation == _REMOVE:
                del parent[place]
            elif operation == _REPLACE:
                parent[place] = next(values)
            else:
                parent[place] = _with_member(_opened(parent[place]), legs[-1], next(values))
        return msgspec.json.format(msgspec.json.encode(holder[0]), indent=0).decode()


def _legs(path: bytes) -> list[_Leg]:
    legs: list[_Leg] = []
    at = 1
    while len(legs) < _MOST_LEGS and (leg := _LEG.match(path, at)):
        at = leg.end()
        if leg["quoted"]:
            legs.append(json.loads(leg["quoted"], strict=False))
        elif leg["name"]:
            legs.append(leg["name"].decode())
        elif leg["index"].startswith(b"last"):
            legs.append(int(leg["index"][4:] or 0) - 1)
        else:
            legs.append(int(leg["index"]))
    if path[:1] != b"$" or at != len(path):
        raise MalformedError("the path of a JSON change cannot be read")
    return legs


def _opened(value: _Tree) -> _Tree:
    if isinstance(value, msgspec.Raw) and memoryview(value)[0] in b"[{":
        return cast(_Tree, _open(value))
    return value


def _find(holder: list[_Tree], legs: list[_Leg]) -> tuple[Any, _Leg]:
    """The container of the value that a path leads to, and its place there."""
    parent: Any = holder
    place: _Leg = 0
    for leg in legs:
        value = parent[place] = _opened(parent[place])
        if _has(value, leg):
            parent, place = value, leg
        # To a path, any other value is also an array of itself.
        elif isinstance(value, list) or leg not in (0, -1):
            raise MalformedError("a JSON change has a path that the document does not have")
    return parent, place


def _has(value: _Tree, leg: _Leg) -> bool:
    if isinstance(leg, str):
        return isinstance(value, dict) and leg in value
    return isinstance(value, list) and -len(value) <= leg < len(value)


def _with_member(container: _Tree, leg: _Leg, value: _Tree) -> _Tree:
    if isinstance(container, dict) and isinstance(leg, str) and leg not in container:
        container[leg] = value
        # The server keeps keys in order of their size, and then of their bytes.
        return {key: container[key] for key in sorted(container, key=lambda key: (len(key.encode()), key))}
    if isinstance(container, list) and isinstance(leg, int):
        container.insert(leg, value)
        return container
    raise MalformedError("a JSON change inserts where nothing can be inserted")
