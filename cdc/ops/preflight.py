"""What a pipeline must pass before it first runs, or takes the place of a running one."""

from collections.abc import Iterator, Sequence
from typing import Any

from cdc import backends
from cdc.binlog.source import Source
from cdc.binlog.table_schema import TableSchema
from cdc.capture.requirements import first_start_key, listener_problems, raise_first, server_problems
from cdc.config.declarations import ConsumerSpec, ListenerSpec, Pipeline
from cdc.config.settings import Settings
from cdc.errors import CdcError, ConfigError, OutageError
from cdc.listeners.planned import planned
from cdc.mysql.replica import as_replica, registered_replicas, says_replica
from cdc.mysql.server import log_status
from cdc.schema.catalog import list_tables, read_schema
from cdc.state.checkpoint import stored_checkpoint
from cdc.transport.choice import Transports, connect
from cdc.transport.sinks import Sinks, sinks_in_use


def has_never_started(settings: Settings) -> bool:
    try:
        return stored_checkpoint(settings) is None
    except OutageError:
        return False  # the state table cannot be asked, and a standby must come up during an outage too


def admit_first_start(pipeline: Pipeline, consumers: Sequence[ConsumerSpec]) -> None:
    """Now, a server that does not answer is a mistake in the settings and not an outage."""
    with Source(pipeline.settings.mysql) as source:
        raise_first(logging_problems(pipeline, source))
        raise_first(table_problems(pipeline, source, started=()))
    connect(pipeline, "probe").close()
    with Sinks(pipeline) as sinks:
        sinks.declare()
    for consumer in consumers:
        backends.probe(consumer, pipeline)


def admit_reload(old: Pipeline, new: Pipeline, consumers: Sequence[ConsumerSpec], captures: bool) -> None:
    _require_same_identity(old.settings, new.settings)
    if captures:
        with Source(new.settings.mysql) as source:
            raise_first(logging_problems(new, source))
            raise_first(table_problems(new, source, started=old.listeners))
        _admit_sinks(old, new)
    for consumer in consumers:
        try:
            backends.probe(consumer, new)
        except CdcError:
            # One that is broken already must not keep the others from being changed.
            if all(_is_sound(each, old) for each in old.consumers if each == consumer):
                raise
    with Transports(new).connect("probe") as transport:
        # Last, as it alone leaves a trace. Only new queues: a lost one is for capture to notice.
        transport.topology.declare(set(transport.pipeline.queues()) - set(old.queues()))


def _admit_sinks(old: Pipeline, new: Pipeline) -> None:
    """Only those with new settings: an outage must not keep the rest from being changed."""
    before = [use.section for use in sinks_in_use(old).values()]
    for use in sinks_in_use(new).values():
        if use.section not in before:
            use.section.connect().close()


def _is_sound(consumer: ConsumerSpec, pipeline: Pipeline) -> bool:
    try:
        backends.probe(consumer, pipeline)
    except CdcError:
        return False
    return True


def _require_same_identity(old: Settings, new: Settings) -> None:
    pairs = {
        "name": (old.name, new.name),
        "state_dir": (old.state_dir, new.state_dir),
        "state_table": (old.state_table, new.state_table),
        "[mysql]": (old.mysql_section, new.mysql_section),
        "[http] listen": (old.http.listen, new.http.listen),
    }
    for key, (before, after) in pairs.items():
        if before != after:
            raise ConfigError(f"{key} has changed, which a running daemon cannot follow.", "Restart it.")


def logging_problems(pipeline: Pipeline, source: Source) -> Iterator[ConfigError]:
    """Settings under which changes would never reach the binlog, or never be read from it."""
    yield from server_problems(source)
    variables, address = source.server.variables, source.database.address
    if variables.get("log_slave_updates") == "OFF" and _is_replicating(source):
        option = "log_replica_updates" if says_replica(source.server) else "log_slave_updates"
        yield ConfigError(
            f"{address} is a replica with {option} OFF, so its binlog lacks what it replicates.",
            f"Set `{option}=ON` in my.cnf and restart it, or point [mysql] url at its source.",
        )
    yield from _server_id_problems(pipeline, source)
    if variables["log_bin"] == "ON":
        yield from _filter_problems(planned(pipeline, source.database), source)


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
    replicas = registered_replicas(source.database, source.server)
    holders = dict.fromkeys(replicas, "a replica of") | {own: "the server"}
    if holder := holders.get(ours := pipeline.settings.replica_server_id):
        yield ConfigError(
            f"cdc would read as server id {ours}, which {holder} {address} has; it needs one of its own.",
            "Set another `server_id` in [mysql], or leave it out.",
        )


def _filter_problems(pipeline: Pipeline, source: Source) -> Iterator[ConfigError]:
    _, only, ignored, _ = log_status(source.database, source.server)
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
    replica = as_replica(source.database, source.server)
    return bool(replica and replica.is_applying)
