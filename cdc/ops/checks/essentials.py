"""The checks that `cdc run` makes too, before a first start and before a reload."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from cdc.binlog.source import Source
from cdc.binlog.table_schema import TableSchema
from cdc.capture.requirements import first_start_key, listener_problems, server_problems
from cdc.config.declarations import ListenerSpec, Pipeline
from cdc.errors import ConfigError
from cdc.mysql.database import QueryError
from cdc.mysql.server import log_status
from cdc.schema.catalog import list_tables, read_schema


def logging_problems(pipeline: Pipeline, source: Source) -> Iterator[ConfigError]:
    """Settings under which changes would never reach the binlog, or never be read from it."""
    yield from server_problems(source)
    variables, address = source.server.variables, source.database.address
    if variables.get("log_slave_updates") == "OFF" and _is_replicating(source):
        option = "log_replica_updates" if _has_new_words(source) else "log_slave_updates"
        yield ConfigError(
            f"{address} is a replica with {option} OFF, so its binlog lacks what it replicates.",
            f"Set `{option}=ON` in my.cnf and restart it, or point [mysql] url at its source.",
        )
    yield from _server_id_problems(pipeline, source)
    if variables["log_bin"] == "ON":
        yield from _filter_problems(pipeline, source)


def table_problems(
    pipeline: Pipeline, source: Source, started: Sequence[ListenerSpec]
) -> Iterator[ConfigError]:
    """Judged by the tables as they are now. A listener that has `started` may wait for its table.

    If it feeds only a view or a consumer, and has not been edited, it may also lack a column.
    """
    keys = set(map(first_start_key, started))
    before = {listener.name: _declared(listener) for listener in started}
    edited = {each.name for each in pipeline.listeners if before.get(each.name) != _declared(each)}
    yield from listener_problems(pipeline.listeners, source, PresentTables(source), keys, edited)


def _declared(listener: ListenerSpec) -> dict[str, Any]:
    """Its keys, wherever it stands. A plugin's function is a new one at each reload."""
    return listener.given(listener.model_fields_set - {"origin", "function"})


class PresentTables:
    """The server's catalog, which can be read even where the binlog cannot."""

    def __init__(self, source: Source) -> None:
        self._database = source.database

    def tables(self) -> list[tuple[str, str]]:
        return list_tables(self._database)

    def schema(self, database: str, table: str) -> TableSchema | None:
        return read_schema(self._database, database, table)


def _server_id_problems(pipeline: Pipeline, source: Source) -> Iterator[ConfigError]:
    address, own = source.database.address, int(source.server.variables["server_id"])
    if not own:
        yield ConfigError(
            f"server_id is 0 on {address}, so it sends its binlog to nobody.",
            "Set `server_id=1` (or any number that no replica has) in my.cnf, and restart MySQL.",
        )
    replicas = _if_granted(source, "SHOW REPLICAS" if _has_new_words(source) else "SHOW SLAVE HOSTS")
    holders = {int(next(iter(row.values()))): "a replica of" for row in replicas} | {own: "the server"}
    if holder := holders.get(ours := pipeline.settings.replica_server_id):
        yield ConfigError(
            f"cdc would read as server id {ours}, which {holder} {address} has; it needs one of its own.",
            "Set another `server_id` in [mysql], or leave it out.",
        )


def _filter_problems(pipeline: Pipeline, source: Source) -> Iterator[ConfigError]:
    _, only, ignored = log_status(source.database, source.server)
    for database in sorted({pattern.database for each in pipeline.listeners for pattern in each.table}):
        if "*" not in database and (database not in only if only else database in ignored):
            fix = (
                f"Add `binlog_do_db={database}` to" if only else f"Take `binlog_ignore_db={database}` out of"
            )
            yield ConfigError(
                f"{source.database.address} keeps the database {database} out of its binlog.",
                f"{fix} my.cnf, and restart MySQL.",
            )


def _is_replicating(source: Source) -> bool:
    if source.server.is_mariadb:
        # Its SHOW SLAVE STATUS needs a privilege that cdc does not ask for.
        return any(int(count) for _, count in source.database.query("SHOW STATUS LIKE 'Slaves_running'"))
    channels = _if_granted(source, f"SHOW {'REPLICA' if _has_new_words(source) else 'SLAVE'} STATUS")
    return any("Yes" in (row.get("Replica_SQL_Running"), row.get("Slave_SQL_Running")) for row in channels)


def _has_new_words(source: Source) -> bool:
    return not source.server.is_mariadb and source.server.version >= (8, 0, 26)


def _if_granted(source: Source, sql: str) -> list[dict[str, Any]]:
    """A missing grant is reported where the binlog is first asked for."""
    with suppress(QueryError):
        return source.database.dicts(sql)
    return []
