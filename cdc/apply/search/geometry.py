"""Points and shapes as an index takes them.

MySQL stores the longitude first whatever axis order the SRID has, so stored bytes need no swapping.
"""

import math
import re
from typing import Any

from cdc.apply.views.json_rows import encode_json
from cdc.listeners.values import SRID_BYTES, well_known_text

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
