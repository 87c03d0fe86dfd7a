"""From rows to documents."""

import re
from collections import Counter
from typing import Any

import pyjson5
import structlog

from cdc.apply.search.spec import SearchViewSpec
from cdc.apply.views.found import Found, Row
from cdc.apply.views.target import Entry, Rejected, encode_json

log = structlog.get_logger()

_is_long = re.compile(r"0|-?[1-9][0-9]{0,18}").fullmatch
_MAX_NESTING = 16


def documents(spec: SearchViewSpec, found: Found, rejected: Rejected) -> dict[str, Entry]:
    columns = dict(found.columns)
    for name in columns.keys() & spec.numbers:
        columns[name] = _as_numbers(columns[name])
    rows = found._replace(columns=columns).rows()
    for name, column in spec.attributes.items():
        texts = [
            value if type(value) is str or value is None else encode_json(value).decode()
            for value in columns.get(column) or [None] * len(rows)
        ]
        # Neighbours often have the same.
        parsed = {text: None if text is None else _attributes(text) for text in set(texts)}
        for key, row, text in zip(found.keys, rows, texts, strict=True):
            if (attributes := parsed[text]) is not None:
                row[name] = attributes
            elif text is not None and row.pop(column, None) is not None:
                # Readers parse the text too, so it must not reach them either.
                log.warning(
                    "left out a field that is not a JSON object", view=spec.name, key=key, field=column
                )
    return _one_for_each_key(found, rows, rejected)


def _one_for_each_key(found: Found, rows: list[Row], rejected: Rejected) -> dict[str, Entry]:
    by_key = dict(zip(found.keys, rows, strict=True))
    entries = dict(zip(found.asked, map(by_key.get, found.asked), strict=True))
    if len(by_key) < len(rows):
        for key, count in Counter(found.keys).items():
            if count > 1 and key in entries:
                del entries[key]
                rejected[key] = f"the query gave {count} rows, and a document is one"
    return entries


def _as_numbers(column: list[Any]) -> list[Any]:
    """Text that spells a long as JSON would."""
    return [int(value) if type(value) is str and _is_long(value) else value for value in column]


def _attributes(text: str) -> dict[str, str] | None:
    """All values become text: the first to arrive fixes a field's type for every later document."""
    try:
        parsed = pyjson5.decode(text, _MAX_NESTING)
        if type(parsed) is not dict:
            return None
        found = {}
        for name, value in parsed.items():
            # A dot would nest the field, and a blank name fails the whole document.
            if value is not None and name.strip():
                found[name.replace(".", "_")] = value if type(value) is str else encode_json(value).decode()
        if "\\" in text:
            encode_json(found)  # an escape can spell half a character, which UTF-8 cannot hold
    except (pyjson5.Json5Exception, ValueError):
        return None
    return found
