"""From rows to documents."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

import msgspec
import structlog

from cdc.apply.search.attributes import attributes_in
from cdc.apply.search.spec import SearchViewSpec
from cdc.apply.views.found import Found, is_plain_text
from cdc.apply.views.json_rows import NULL, Cells, encoded, json_cells, json_objects, plain_texts
from cdc.apply.views.target import Entry, Rejected
from cdc.mysql.results import Column

log = structlog.get_logger()

_LONG = rb"(?:0|-?[1-9][0-9]{0,18})"
_other_than_long = re.compile(rb"\n(?!%b\n|\Z)" % _LONG).search  # one call for a column, not one a value
_quoted_long = re.compile(rb'"%b"' % _LONG).fullmatch
_decode_lines = msgspec.json.Decoder(float_hook=Decimal).decode_lines


def documents(
    spec: SearchViewSpec, date_writers: Mapping[str, Callable[[Any], Any]], found: Found, rejected: Rejected
) -> dict[str, Entry]:
    fields = {name: json_cells(column) for name, column in found.columns.items()}
    for name in fields.keys() & spec.numbers:
        fields[name] = _as_numbers(fields[name])
    left_out = _add_attributes(spec, found, fields)
    for name in fields.keys() & date_writers.keys():
        write, values = date_writers[name], _decode_lines(b"\n".join(fields[name].whole()))
        fields[name] = encoded([None if value is None else write(value) for value in values])
    return _one_for_each_key(found, json_objects(fields, left_out), rejected)


def _as_numbers(cells: Cells) -> Cells:
    """Text that spells a long as JSON would."""
    if cells.lack_quotes and not _other_than_long(b"\n".join([b"", *cells.texts, b""])):
        return Cells(cells.texts)
    return Cells([text[1:-1] if _quoted_long(text) else text for text in cells.whole()])


def _add_attributes(spec: SearchViewSpec, found: Found, fields: dict[str, Cells]) -> dict[int, set[str]]:
    """Returns the fields that rows must go without."""
    left_out: dict[int, set[str]] = defaultdict(set)
    for name, source in spec.attributes.items():
        texts = _texts(found.columns[source]) if source in found.columns else [None] * len(found.keys)
        objects = list(map(attributes_in, texts))
        selected = fields[name].whole() if name in fields else None
        for row in [row for row, each in enumerate(objects) if each is NULL]:
            if selected:
                objects[row] = selected[row]
            else:
                left_out[row].add(name)
            if texts[row] is not None:
                # Readers parse the text too, so it must not reach them either.
                left_out[row].add(source)
                key = found.keys[row]
                log.warning(
                    "left out a field that is not a JSON object", view=spec.name, key=key, field=source
                )
        fields[name] = Cells(objects)
    return left_out


def _texts(column: Column) -> list[bytes | None]:
    return column.raw if is_plain_text(column) else plain_texts(column)


def _one_for_each_key(found: Found, rows: list[bytes], rejected: Rejected) -> dict[str, Entry]:
    by_key = dict(zip(found.keys, rows, strict=True))
    entries = dict(zip(found.asked, map(by_key.get, found.asked), strict=True))
    if len(by_key) < len(rows):
        for key, count in Counter(found.keys).items():
            if count > 1 and key in entries:
                del entries[key]
                rejected[key] = f"the query gave {count} rows, and a document is one"
    return entries
