"""The files of a new project for a user's own tables, for `cdc init --from`."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pydantic import ValidationError

from cdc.apply.redis.spec import RedisSettings
from cdc.apply.search.spec import ElasticsearchSettings
from cdc.apply.search.target import METADATA_FIELDS
from cdc.apply.views.keys import key_type
from cdc.config.model import suggestion
from cdc.config.names import TablePattern
from cdc.config.settings import MySQLSettings, Section
from cdc.errors import UsageError
from cdc.mysql.database import Database, quote_name, quote_table
from cdc.plan.catalog import Catalog, Column, Table
from cdc.schema.catalog import list_tables

_SEARCHABLE = '{ type = "text", fields = { keyword = { type = "keyword", ignore_above = 256 } } }'
# By a column's type. The first that matches counts.
_FIELDS = {
    r"bigint.*unsigned|bit\(64\)": '"keyword"',  # too large for a long
    r"bigint|int.*unsigned|bit": '"long"',
    r"(tiny|small|medium)?int|year": '"integer"',
    r"decimal|float|double": '"double"',
    r"date|timestamp": '"date"',
    r"varchar|(tiny|medium|long)?text": _SEARCHABLE,
    r"(tiny|medium|long)?blob|varbinary": '"binary"',
    r"char|binary|enum|set|time|uuid|inet": '"keyword"',
    r"json": '{ type = "object", enabled = false }',  # its fields need not be alike in all rows
    r"": '{ type = "text", index = false }',
}
_LINE_WIDTH = 100


class _Source(NamedTuple):
    tables: TablePattern  # with a `*` for shards
    table: Table


def project_files(
    mysql_url: str, patterns: Sequence[str], redis_url: str | None, search_url: str | None
) -> dict[Path, str]:
    mysql = _section(MySQLSettings, "--from", mysql_url)
    assert isinstance(mysql, MySQLSettings)
    sections = {"mysql": mysql_url}
    for kind, url in ((RedisSettings, redis_url), (ElasticsearchSettings, search_url)):
        if url:
            _section(kind, f"--{kind.SECTION}", url)
            sections[kind.SECTION] = url
    if not (redis_url or search_url):
        sections["redis"] = RedisSettings.EXAMPLE_URL
    with Database(mysql) as database:
        sources = {it.tables: it for pattern in patterns for it in _sources(pattern, database)}.values()
    pipeline = _word(next(iter(sources)).tables.database)
    files = {Path("cdc.toml"): _settings(pipeline, sections)}
    uses = Counter(_word(each.tables.table) for each in sources)
    for source in sources:
        name = _word(source.tables.table)
        name = (
            name
            if uses[name] == 1 and name not in ("capture", "apply", "dead")
            else _word(str(source.tables))
        )
        while (place := Path(f"listeners/{name}.toml")) in files:
            name += "_"
        files[place] = "\n".join(_views(name, source, sections))
    return files


def _section(kind: type[Section], option: str, url: str) -> Section:
    try:
        return kind.model_validate({"url": url})
    except ValidationError as error:
        raise UsageError(f"{option} {error.errors()[0]['ctx']['error']}.") from None


def _sources(text: str, database: Database) -> list[_Source]:
    """Tables that a `*` names are shards if they are alike."""
    try:
        pattern, catalog = TablePattern.parse(text), Catalog(database)
    except ValueError as error:
        raise UsageError(f"--table {error}.") from None
    tables = list(
        filter(None, map(catalog.table, catalog.shards(pattern) if pattern.is_wildcard else [pattern]))
    )
    if not tables:
        names = [".".join(each) for each in list_tables(database) if each[0] not in ("mysql", "sys")]
        raise UsageError(
            f"This account sees no table {pattern} on {database.address}.", suggestion(text, names)
        )
    for table in tables:
        _require_key(table)
    if len(tables) > 1 and all(each.columns == tables[0].columns for each in tables) and pattern.table != "*":
        return [_Source(pattern, tables[0])]
    return [_Source(each.name, each) for each in tables]


def _require_key(table: Table) -> None:
    by_hand = "Or leave it out, and write its view by hand, with any columns as the key."
    if not table.primary_key:
        raise UsageError(
            f"{table.name} has no primary key, which would name its entries.", f"Add one. {by_hand}"
        )
    for column in _key(table):
        try:
            key_type(column, str)
        except ValueError as error:
            raise UsageError(
                f"{table.name} has `{column.name}`, a {column.type}, {error}.", by_hand[3:].capitalize()
            ) from None


def _key(table: Table) -> list[Column]:
    return [column for name, column in table.columns.items() if name in table.primary_key]


def _settings(pipeline: str, sections: dict[str, str]) -> str:
    top = f'name = {_text(pipeline)}\nlisteners = ["listeners"]\nstate_dir = "state"\n'
    return top + "".join(f"\n[{section}]\nurl = {_text(url)}\n" for section, url in sections.items())


def _views(name: str, source: _Source, sections: dict[str, str]) -> Iterator[str]:
    key = {_field(column).lower(): column for column in _key(source.table)}
    spelt = {"binary(16)": ":uuid"}
    slots = ":".join(
        f"{{{part}{spelt.get(it.type, ':hex' * (it.family == 'binary'))}}}" for part, it in key.items()
    )
    query = f"query = {_block(_query(source, key))}"
    shards = [f"table = {_text(str(source.tables))}"] * source.tables.is_wildcard
    if "redis" in sections:
        view = f"{name}_cache" if "elasticsearch" in sections else name
        yield from (f"[view.{view}]", *shards, f'redis = "{name}:{slots}"', 'shape = "row"', query, "")
    if "elasticsearch" in sections:
        document_id = [f'id = "{slots}"'] * any(column.family == "binary" for column in key.values())
        yield from (
            f"[view.{name}]",
            *shards,
            f'index = "{name}"',
            *document_id,
            query,
            "",
            f"[view.{name}.mapping]",
        )
        for column in source.table.columns.values():
            field = next(field for types, field in _FIELDS.items() if re.match(types, column.type))
            yield f"{_field(column) if _field(column).isascii() else _text(_field(column))} = {field}"
        yield ""


def _query(source: _Source, key: dict[str, Column]) -> str:
    lines = ["SELECT"]
    for column in source.table.columns.values():
        item = quote_name(column.name) + f" AS {quote_name(_field(column))}" * (_field(column) != column.name)
        if len(lines[-1]) + len(item) > _LINE_WIDTH:
            lines.append("      ")
        lines[-1] += f" {item},"
    table = "{table}" if source.tables.is_wildcard else quote_table(source.tables)
    where = " AND ".join(f"{quote_name(column.name)} = :{part}" for part, column in key.items())
    return "\n".join(lines)[:-1] + f"\nFROM {table}\nWHERE {where}"


def _field(column: Column) -> str:
    """A name that an index takes, and a `:name` too."""
    name = re.sub(r"\W", "_", column.name)
    return f"column{name}" if name in (*METADATA_FIELDS, "_id") or name[0].isdigit() else name


def _word(name: str) -> str:
    """One that suits a pipeline, a view, a file and an index."""
    return re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")[:40] or "rows"


def _text(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _block(text: str) -> str:
    return (
        f'"""\n{text}\n"""'
        if text.replace("\n", "").isprintable() and not re.search(r'["\\]', text)
        else _text(text)
    )
