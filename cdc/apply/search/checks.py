"""What `cdc check` asks of the server, and of each view's index."""

import re
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing
from decimal import Decimal
from itertools import chain
from typing import Any

from pymysql.constants import FIELD_TYPE

from cdc.apply.search.bulk import Bulk
from cdc.apply.search.client import ForbiddenError, RequestRefusedError, SearchClient
from cdc.apply.search.documents import Documents
from cdc.apply.search.index import (
    Index,
    declared_fields,
    has_analyzer,
    new_mapping,
    new_settings,
    obstacle_to_verify,
    require_no_routing,
    scratch_index,
    with_analyzers,
)
from cdc.apply.search.mapping import INTEGER_BITS, Fields, as_properties, by_path, type_of, would_be_guessed
from cdc.apply.search.select_list import SelectList
from cdc.apply.search.spec import ElasticsearchSettings, SearchViewSpec
from cdc.apply.search.values import parsed_json
from cdc.apply.views.query_result import QueryResult
from cdc.apply.views.target import Rejected
from cdc.config.declarations import Pipeline
from cdc.findings import Finding, advice, findings_of, ok, problem
from cdc.logs import log
from cdc.mysql.results import INTEGER_TYPES, ResultColumn


def check_search(pipeline: Pipeline) -> Iterator[Finding]:
    settings = pipeline.settings.section(ElasticsearchSettings)
    with closing(SearchClient(settings)) as client:
        _ = client.has_mapping_types
        yield ok(f"Connected to {settings.address}.")
        for spec in pipeline.consumers:
            if isinstance(spec, SearchViewSpec):
                yield from findings_of(_index(client, spec))


def _index(client: SearchClient, spec: SearchViewSpec) -> Iterator[Finding]:
    declared = declared_fields(client, spec)
    if not (index := Index.find(client, spec, spec.index)):
        yield ok(f"cdc will create the index `{spec.index}`.")
        yield from _analyzers(client, spec, declared)
        return
    yield ok(f"The index `{spec.index}` exists, and is used as it is.")
    if obstacle := obstacle_to_verify(spec, index):
        yield advice(obstacle.message, obstacle.hint)
    for name, field in by_path(declared).items():
        if (present := index.fields.get(name)) is None and (
            index.is_ours or would_be_guessed(name, index.fields, index.is_dynamic)
        ):
            continue  # it is added before a document has it
        for option in ("type", "analyzer"):
            found = (
                "not set"
                if present is None
                else (present | {"type": type_of(present)}).get(option, "not set")
            )
            if option in field and found != field[option]:
                yield advice(
                    f"In the mapping of `{spec.index}`, the {option} of `{name}` is {found}; "
                    f"the view declares {field[option]}.",
                    f"`cdc sync {spec.name} --rebuild` makes the index anew, as declared.",
                )
                break
    require_no_routing(client, spec, index)


def _analyzers(client: SearchClient, spec: SearchViewSpec, declared: dict[str, Any]) -> Iterator[Finding]:
    for name, field in declared.items():
        for option, chosen in field.items():
            if not option.endswith("analyzer") or str(chosen) in repr(spec.settings):
                continue
            wish = spec.mapping[name][option]
            if not has_analyzer(client, spec, chosen):
                yield problem(
                    f"`{spec.name}` gives `{name}` the analyzer {chosen}, which {client.name} lacks.",
                    f'Install its plugin, or list one to fall back on: {option} = ["{chosen}", "standard"].',
                )
            elif isinstance(wish, list) and wish[0] != chosen:
                yield advice(
                    f"The analyzer {wish[0]} is not installed, so `{name}` in `{spec.index}` gets {chosen}.",
                    f"To use {wish[0]}, install its plugin before the first start.",
                )


_MOST_ROWS = 50
_MOST_SINGLE_KEYS = 20
_FRACTIONAL_TYPES = {FIELD_TYPE.NEWDECIMAL, FIELD_TYPE.FLOAT, FIELD_TYPE.DOUBLE}
_POINT = struct.pack("<IBIdd", 0, 1, 1, 1, 1)
_LINE = struct.pack("<IBIIdddd", 0, 1, 2, 2, 1, 1, 2, 2)
_TYPICAL_VALUES = {
    **dict.fromkeys(INTEGER_TYPES | _FRACTIONAL_TYPES, b"1"),
    **dict.fromkeys((FIELD_TYPE.DATETIME, FIELD_TYPE.TIMESTAMP), b"2001-02-03 04:05:06"),
    **dict.fromkeys((FIELD_TYPE.DATE, FIELD_TYPE.NEWDATE), b"2001-02-03"),
    FIELD_TYPE.TIME: b"04:05:06",
    FIELD_TYPE.YEAR: b"2001",
    FIELD_TYPE.BIT: b"\1",
    FIELD_TYPE.GEOMETRY: _POINT,
    FIELD_TYPE.JSON: None,
    FIELD_TYPE.NULL: None,
}
_HAS_FRACTION = re.compile(r"(decimal|float|double)(?!\(\d+,0\))").match
_FIRST_LABEL = re.compile(r"(?:enum|set)\('([^']*)'").match
_FRACTION = re.compile(r"-?\d*\.\d*[1-9]\d*").fullmatch


class Trial:
    def __init__(
        self, client: SearchClient, spec: SearchViewSpec, selection: SelectList, index: Index | None
    ) -> None:
        self._client, self._spec, self._selection, self._index = client, spec, selection, index
        self._stands_for = {twin: name for name, twin in selection.twins.items()}

    def run(self, found: QueryResult, documents: Documents) -> None:
        """Raises if a column gives no value that its field takes."""
        faults: dict[str, str] = {}  # by field
        entries: dict[str, bytes] = {}
        keys_of: dict[str, list[str]] = {}
        # The server names only a document's first fault, so each field gets documents of its own.
        for name, part in self._parts(self._sample(found), documents):
            unfit = Rejected()
            rendered = {key: each for key, each in documents.render(part, unfit).items() if each}
            values = {key: list(_values_in(parsed_json(each.decode()))) for key, each in rendered.items()}
            keys_of[name] = [key for key in rendered if values[key]] or list(rendered)
            entries |= rendered
            if unfit and not any(values.values()):
                faults[name] = f"`{name}` is not in degrees, as ST_Transform(…, 4326) would give it"
            for path, value in chain(*values.values()):
                if (kind := type_of(documents.fields.get(path, {}))) in INTEGER_BITS and _is_fraction(value):
                    faults[name] = f"`{path}` is mapped as {kind}, which drops its fractions"
        bulk = self._written(entries, documents)
        for name, keys in keys_of.items():
            if bulk and keys and all(key in bulk.refused_fields for key in keys):
                faults[name] = _fault(bulk.refused_fields[keys[0]] or name, documents.fields)
        if faults:
            how = f", and run `cdc sync {self._spec.name} --rebuild`" if self._index else ""
            raise self._spec.error(
                f"selects values that do not suit `{self._spec.index}`: {'; '.join(faults.values())}.",
                f"Convert each in the query, as with CAST or ROUND. Or give it a type that suits it in the "
                f"view's `mapping`{how}.",
            )

    def _parts(self, sample: QueryResult, documents: Documents) -> Iterator[tuple[str, QueryResult]]:
        """The columns of each field, under keys that no other part has."""
        parts: dict[str, dict[str, ResultColumn]] = defaultdict(dict)
        for name, column in sample.columns.items():
            owner = self._stands_for.get(name, name)
            parts[documents.holder_of(owner) or owner][name] = column
        for number, (name, columns) in enumerate(parts.items()):
            keys = [f"{number}-{key}" for key in sample.keys]
            yield name, QueryResult(keys, keys, columns)

    def _sample(self, found: QueryResult) -> QueryResult:
        """The first rows, with a made-up value in each column that has none."""
        count = min(len(next(iter(found.columns.values())).raw), _MOST_ROWS) or 1
        columns = {}
        for name, column in found.columns.items():
            raw = column.raw[:count]
            if all(each is None for each in raw):
                real = (each for each in column.raw if each is not None)
                raw = [next(real, self._typical(self._stands_for.get(name, name), column))] * count
            columns[name] = column._replace(raw=raw, has_nulls=None in raw)
        keys = [str(row) for row in range(count)]
        return QueryResult(keys, keys, columns)

    def _typical(self, name: str, column: ResultColumn) -> bytes | None:
        """None where the type says nothing of the values, as for text."""
        origins = self._selection.origins.get(name, [])
        declared = origins[0].type if len(origins) == 1 and not origins[0].is_in_json else ""
        if label := _FIRST_LABEL(declared):
            return label[1].encode()
        if column.type in _FRACTIONAL_TYPES and _HAS_FRACTION(declared):
            return b"1.5"
        if column.type == FIELD_TYPE.GEOMETRY and declared.endswith(("linestring", "polygon")):
            return _LINE
        return _TYPICAL_VALUES.get(column.type, None if column.is_text else b"\xff")

    def _written(self, entries: dict[str, bytes], documents: Documents) -> Bulk | None:
        """None if the server cannot be asked."""
        client, spec, index = self._client, self._spec, self._index
        if index and index.pipeline_setting:  # which may correct a document, or send it to another index
            return None
        mapping = dict(index.mapping) if index else new_mapping(client, spec)
        for option in ("_meta", "_routing"):
            mapping.pop(option, None)
        more = with_analyzers(client, spec, as_properties(documents.unmapped, documents.fields))
        no_pipeline = {} if client.has_mapping_types else {"pipeline": "_none"}  # a template may name one
        # A template for INDEX* could add the copy of an index to the user's aliases. But an account may
        # have no other names, and a new index needs what its templates give it.
        for prefix in ("cdc", spec.index) if index else (spec.index,):
            settings = index.settings if index else new_settings(spec)
            path = None
            try:
                with scratch_index(client, prefix, settings, _strict(mapping)) as path:
                    if more:
                        client.put_mapping(path, {"properties": more})
                    bulk = Bulk(client, 1, {}, documents.names, **no_pipeline)
                    bulk.write(path, entries)
                    return bulk
            except ForbiddenError as refusal:
                if path:  # it may make an index, and may not write
                    raise
                reason = refusal.message
            except RequestRefusedError as refusal:
                if path or (not index and refusal.kind != "validation_exception"):
                    raise spec.error(
                        f"has a `mapping` or `settings` that is refused. {refusal.message}", refusal.hint
                    ) from None
                reason = refusal.message
        log.warning("could not try documents against the mapping", view=spec.name, reason=reason)
        return None


def _fault(path: str, fields: Fields) -> str:
    if path in fields:
        return f"`{path}` is mapped as {type_of(fields[path])}, which refuses every value that was tried"
    return f"`{path}` is not in the mapping, and the index refuses to add it"


def _strict(mapping: Any) -> Any:
    """A field that ignores every value is of no more use than one that refuses them."""
    if not isinstance(mapping, dict):
        return mapping
    return {key: _strict(each) for key, each in mapping.items() if key != "ignore_malformed"}


def _values_in(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Each value that is not null, with its path."""
    if isinstance(value, list):
        for each in value:
            yield from _values_in(each, path)
    elif isinstance(value, dict):
        for name, each in value.items():
            yield from _values_in(each, f"{path}.{name}" if path else name)
    elif value is not None:
        yield path, value


def _is_fraction(value: Any) -> bool:
    return isinstance(value, Decimal | str) and bool(_FRACTION(str(value)))
