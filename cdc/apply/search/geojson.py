"""Shapes for Elasticsearch before 6.2, which does not read well-known text."""

import re
from decimal import Decimal
from typing import Any

_TOKEN = re.compile(r"[()]|[A-Z]+|(-?[0-9.]+) (-?[0-9.]+)|[^\s,]")
_KINDS = {
    kind.upper(): kind
    for kind in ("Point", "LineString", "Polygon", "MultiPoint", "MultiLineString", "MultiPolygon")
}


def from_well_known_text(text: str) -> Any:
    """The text itself if it is no shape."""
    lists: list[list[Any]] = [[]]
    try:
        for token in _TOKEN.finditer(text):
            if token[0] == "(":
                lists[-1].append(inner := list[Any]())
                lists.append(inner)
            elif token[0] == ")":
                lists.pop()
            else:
                lists[-1].append([Decimal(token[1]), Decimal(token[2])] if token[1] else token[0])
        ((kind, members),) = lists
        return _geometry(kind, members)
    except (ArithmeticError, LookupError, RecursionError, TypeError, ValueError):
        return text


def _geometry(kind: str, members: list[Any]) -> dict[str, Any]:
    if kind == "GEOMETRYCOLLECTION":
        pairs = zip(members[::2], members[1::2], strict=True)
        parts = [_geometry(*pair) for pair in pairs if pair[1] != "EMPTY"]
        return {"type": "GeometryCollection", "geometries": parts}
    return {"type": _KINDS[kind], "coordinates": members[0] if kind == "POINT" else members}
