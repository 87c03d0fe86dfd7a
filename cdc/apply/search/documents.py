"""From rows to documents."""

import re
from collections import Counter, defaultdict
from typing import Any

import pyjson5
from pymysql.constants import FIELD_TYPE

from cdc.apply.search.mapping import (
    DATE_TYPES,
    DYNAMIC_FIELDS,
    NUMBER_TYPES,
    TEXT_TYPES,
    Field,
    Fields,
    by_path,
    parents,
    type_of,
)
from cdc.apply.search.select_list import TWIN_PREFIX, SelectList
from cdc.apply.search.spec import SearchViewSpec
from cdc.apply.search.values import Fitter, geographic_text, geometry_text, is_in_degrees, parsed_json
from cdc.apply.views.query_result import (
    NULL,
    Cells,
    QueryResult,
    encode_json,
    encoded,
    is_plain_text,
    json_cells,
    json_objects,
    plain_texts,
    typed,
)
from cdc.apply.views.target import Entry, Rejected
from cdc.logs import log
from cdc.mysql.results import ResultColumn, utf8

_LONG = rb"(?:0|-?[1-9][0-9]{0,18})"
_other_than_long = re.compile(rb"\n(?!%b\n|\Z)" % _LONG).search  # one call for a column, not one a value
_quoted_long = re.compile(rb'"%b"' % _LONG).fullmatch


class Documents:
    """Makes them for one mapping. A column whose values suit their field as they are is never parsed."""

    def __init__(
        self,
        spec: SearchViewSpec,
        selection: SelectList,
        mapped: Fields,
        unmapped: Fields,
        is_before_6_2: bool,
    ) -> None:
        """`unmapped` are the fields that must be added to the index before any is written."""
        fields = mapped | unmapped
        self.unmapped = unmapped
        self._spec = spec
        self._selection = selection
        self._fitter = Fitter(fields, is_before_6_2)
        self.holder_of = self._fitter.holder_of
        self.fields = fields
        self.dates = {path for path, field in fields.items() if type_of(field) in DATE_TYPES}
        self.dates |= {
            f"{path}.{bound}"
            for path, field in fields.items()
            if type_of(field) == "date_range"
            for bound in ("gt", "gte", "lt", "lte")
        }
        declared = by_path(spec.mapping)
        # Those that are the user's own words. Any other field's name may have come from a row.
        self.names = {
            each
            for path in (*declared, *spec.attributes, *selection.paths())
            for each in (*parents(path), path)
        }
        # What the server mapped after the values themselves needs no fitting, and JSON can be large.
        shaped = [
            path for path, field in fields.items() if (field and path in declared) or not _is_plain(field)
        ]
        self._shaped = {each for path in shaped for each in (*parents(path), path)}
        takes_text = {"object", *TEXT_TYPES, *NUMBER_TYPES}
        others = (path for path, field in fields.items() if type_of(field) not in takes_text)
        self._typed_attributes = {each for path in others for each in parents(path)} & spec.attributes.keys()

    def render(self, found: QueryResult, rejected: Rejected) -> dict[str, Entry]:
        spec, selection = self._spec, self._selection
        selection.note_read(found)
        columns = {
            name: each
            for name, each in found.columns.items()
            if name != "_id" and not name.startswith(TWIN_PREFIX)
        }
        for name in selection.twins.keys() & self.dates & columns.keys():
            columns[name] = found.columns.get(selection.twins[name], columns[name])
        unfit: dict[int, str] = {}
        fields: dict[str, Cells] = {}
        parts: dict[str, dict[str, list[Any]]] = defaultdict(dict)
        for name, column in columns.items():
            if (holder := self.holder_of(name)) and holder not in columns:
                parts[holder][name[len(holder) + 1 :]] = self._values(name, column, unfit)
            elif self._needs_fitting(name, column):
                fields[name] = self._fitted(name, self._values(name, column, unfit))
            else:
                fields[name] = _as_numbers(json_cells(column)) if name in spec.numbers else json_cells(column)
        for holder, members in parts.items():
            rows = zip(*members.values(), strict=True)
            fields[holder] = self._fitted(holder, [dict(zip(members, row, strict=True)) for row in rows])
        left_out = _add_attributes(spec, found, fields)
        for name in self._typed_attributes:
            fields[name] = self._fitted(name, fields[name].parsed())
        objects = json_objects(fields, left_out) if fields else [b"{}"] * len(found.keys)
        entries = _one_for_each_key(found, objects, rejected)
        for key, reason in ((found.keys[row], reason) for row, reason in unfit.items()):
            if entries.pop(key, None):
                rejected[key] = reason
        return entries

    def fits_more_than_dates(self) -> bool:
        return any(
            self.holder_of(name) or (name not in self.dates and self._needs_fitting(name, column))
            for name, column in self._selection.columns.items()
        )

    def _needs_fitting(self, name: str, column: ResultColumn) -> bool:
        if column.type == FIELD_TYPE.GEOMETRY or name in self._selection.json_texts:
            return True
        if name not in self.fields:
            return False
        kind = type_of(self.fields[name])
        if column.type == FIELD_TYPE.JSON:
            return kind != "object" or name in self._shaped
        if kind in NUMBER_TYPES:
            return (
                is_plain_text(column)
                and name not in self._spec.numbers
                and b"[" in b"".join(filter(None, column.raw))
            )
        return kind not in TEXT_TYPES

    def _values(self, name: str, column: ResultColumn, unfit: dict[int, str]) -> list[Any]:
        kind = type_of(self.fields.get(name, {}))
        if column.type == FIELD_TYPE.GEOMETRY and kind != "binary":
            is_on_earth = kind in ("geo_point", "geo_shape")
            texts = column.mapped(geographic_text if is_on_earth else geometry_text)
            for row, text in enumerate(texts if is_on_earth else ()):
                if text and not is_in_degrees(text):
                    unfit[row] = f"the field `{name}` ({kind}) needs degrees of longitude and latitude"
            return texts
        if column.type == FIELD_TYPE.YEAR and name in self.dates:
            return column.mapped(lambda year: f"{int(year):04}-01-01")
        if name in self._spec.numbers:
            return _as_numbers(json_cells(column)).parsed()
        values = typed(column)
        if name not in self._selection.json_texts:
            return values
        # A text field gets an object as MariaDB spells it.
        keeps = dict if kind in TEXT_TYPES else ()
        return [text if isinstance(value := parsed_json(text), keeps) else value for text in values]

    def _fitted(self, path: str, values: list[Any]) -> Cells:
        return encoded(list(map(self._fitter.fit_for(path), values)))


def _is_plain(field: Field) -> bool:
    return not field or (field in DYNAMIC_FIELDS and type_of(field) not in ("boolean", "date"))


def _as_numbers(cells: Cells) -> Cells:
    """Text that spells a long as JSON would."""
    if cells.lack_quotes and not _other_than_long(b"\n".join([b"", *cells.texts, b""])):
        return Cells(cells.texts)
    return Cells([text[1:-1] if _quoted_long(text) else text for text in cells.whole()])


def _add_attributes(
    spec: SearchViewSpec, found: QueryResult, fields: dict[str, Cells]
) -> dict[int, set[str]]:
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


def _texts(column: ResultColumn) -> list[bytes | None]:
    return column.raw if is_plain_text(column) else plain_texts(column)


def _one_for_each_key(found: QueryResult, rows: list[bytes], rejected: Rejected) -> dict[str, Entry]:
    by_key = dict(zip(found.keys, rows, strict=True))
    entries = dict(zip(found.asked, map(by_key.get, found.asked), strict=True))
    if len(by_key) < len(rows):
        for key, count in Counter(found.keys).items():
            if count > 1 and key in entries:
                del entries[key]
                rejected[key] = f"the query gave {count} rows, and a document is one"
    return entries


_MAX_NESTING = 16
_MOST_REMEMBERED_BYTES = 4 << 20
_BYTES_TO_REMEMBER_ONE = 160  # beside its two texts


class _Remembered(dict[bytes | None, bytes]):
    """Many products have the same attributes. Threads share it, and a race costs only some parsing."""

    _size = 0

    def __missing__(self, text: bytes | None) -> bytes:
        parsed = _parsed(text) if text else NULL
        if self._size > _MOST_REMEMBERED_BYTES:
            self._size = 0
            self.clear()
        self._size += len(text or b"") + len(parsed) + _BYTES_TO_REMEMBER_ONE
        self[text] = parsed
        return parsed


# As JSON, which is `null` for text that is no object.
attributes_in = _Remembered().__getitem__


def _parsed(text: bytes) -> bytes:
    """All values become text: the first to arrive fixes a field's type for every later document."""
    try:
        parsed = pyjson5.decode(utf8(text), _MAX_NESTING)
        if type(parsed) is not dict:
            return NULL
        found = {}
        for name, value in parsed.items():
            # A dot would nest the field, and a blank name fails the whole document.
            if value is not None and name.strip():
                found[name.replace(".", "_")] = value if type(value) is str else encode_json(value).decode()
        return encode_json(found)
    except (pyjson5.Json5Exception, ValueError):  # also for an escape that spells half a character
        return NULL
