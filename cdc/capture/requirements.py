"""What capture needs of the server, and what each listener needs of its tables."""

from collections.abc import Collection, Iterable, Iterator
from typing import Protocol

from cdc.binlog.source import Source
from cdc.binlog.table_schema import TableSchema
from cdc.config.declarations import ListenerSpec, TablePattern
from cdc.config.model import suggestion
from cdc.errors import ConfigError
from cdc.listeners.binding import Binding
from cdc.listeners.filters import impossible_values
from cdc.mysql.server import GRANTS, binlog_off
from cdc.schema.catalog import list_tables, read_schema
from cdc.state.checkpoint import Checkpoint

_SYSTEM_DATABASES = ("mysql", "sys", "performance_schema", "information_schema")


class Tables(Protocol):
    def tables(self) -> Iterable[tuple[str, str]]: ...
    def schema(self, database: str, table: str) -> TableSchema | None: ...


def raise_first(problems: Iterator[ConfigError]) -> None:
    for problem in problems:
        raise problem


def server_problems(source: Source) -> Iterator[ConfigError]:
    variables, address = source.server.variables, source.database.address
    if variables["log_bin"] != "ON":
        yield binlog_off(source.database)
    if variables["binlog_format"] != "ROW":
        yield ConfigError(
            f"binlog_format is {variables['binlog_format']} on {address}; cdc needs ROW.",
            "Set `binlog_format=ROW` in my.cnf, run `SET GLOBAL binlog_format = 'ROW'`, "
            "and have applications reconnect.",
        )


def first_start_key(listener: ListenerSpec) -> str:
    """A listener that is pointed at other tables starts for the first time again."""
    return f"{listener.name} {' '.join(map(str, listener.table))}"


def queues_in_use(listeners: list[ListenerSpec], checkpoint: Checkpoint) -> set[str]:
    """Those that may hold messages. If one of them is missing, it is a loss and not merely new."""
    if checkpoint.queues is not None:
        return set(checkpoint.queues)
    started = (listener for listener in listeners if first_start_key(listener) in checkpoint.listeners)
    return {queue for listener in started for queue in listener.destination_queues}


def listener_problems(
    listeners: list[ListenerSpec],
    source: Source,
    history: Tables,
    started: Collection[str],
    edited: Collection[str] = (),
) -> Iterator[ConfigError]:
    """A table must exist at a listener's first start. After that it is waited for.

    Once any has `started`, a view's or consumer's listener may be broken, unless a reload has `edited` it.
    """
    tables: dict[str, list[str]] = {}
    for database, table in history.tables():
        tables.setdefault(database, []).append(table)
    for listener in listeners:
        has_started = first_start_key(listener) in started
        is_new = not has_started or listener.name in edited
        if listener.is_contained and started and listener.name not in edited:
            continue
        yield from listed_table_problems(listener, source)
        for pattern in listener.table:
            found = [
                (database, table)
                for database in filter(pattern.matches_database, tables)
                for table in tables[database]
                if pattern.matches(database, table)
            ]
            if not (found or listener.optional or has_started):
                yield from _missing_table(listener, pattern, source)
            if listener.names_columns:
                for database, table in found:
                    yield from binding_problems(listener, database, table, source, history)
        if is_new:
            yield from condition_problems(listener, source, history)


def condition_problems(listener: ListenerSpec, source: Source, history: Tables) -> Iterator[ConfigError]:
    """Values that none of its tables can hold today. Under a wildcard, the tables' labels may differ."""
    impossible = None
    for table in history.tables() if listener.conditions else ():
        if not (listener.watches(*table) and (schema := history.schema(*table))):
            continue
        if here := impossible_values(listener, schema):
            here = impossible_values(listener, read_schema(source.database, *table) or schema)
        impossible = {key: here[key] for key in here if impossible is None or key in impossible}
        if not impossible:
            return
    yield from (impossible or {}).values()


def listed_table_problems(listener: ListenerSpec, source: Source) -> Iterator[ConfigError]:
    for pattern in listener.tables_in_column_lists:
        if any(_missing_table(listener, pattern, source)):
            hint = "Correct the name. It must exist at every start, or a column could be sent unawares."
            yield listener.error(f"lists a column of {pattern}, and there is no such table.", hint)


def binding_problems(
    listener: ListenerSpec, database: str, table: str, source: Source, history: Tables
) -> Iterator[ConfigError]:
    """A column that is back by today is let pass: only a row written without it can do harm."""
    try:
        if schema := history.schema(database, table):
            Binding(listener, schema)
    except ConfigError:
        try:
            if schema := read_schema(source.database, database, table):
                Binding(listener, schema)
        except ConfigError as problem:
            yield problem


def _missing_table(listener: ListenerSpec, pattern: TablePattern, source: Source) -> Iterator[ConfigError]:
    tables = list_tables(source.database)
    # It may have been made since the checkpoint. And a wildcard may wait in a database that is still empty.
    databases = [database for (database,) in source.database.query("SHOW DATABASES")]
    if any(pattern.matches(*each) for each in tables) or (
        pattern.table == "*" and pattern.database in databases
    ):
        return
    names = [".".join(each) for each in tables if each[0] not in _SYSTEM_DATABASES]
    is_declared = listener.origin.kind != "command"  # and not named by `cdc tail --table`
    yield listener.error(
        f"watches {pattern}, but this account sees no such table on {source.database.address}.",
        f"{suggestion(str(pattern), names)} The account needs {GRANTS}.".strip()
        + " For a table that will be made later, set `optional = true`." * is_declared,
    )
