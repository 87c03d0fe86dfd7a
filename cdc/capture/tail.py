"""`cdc tail`: changes as `json` lines. It needs no broker and stores nothing."""

from collections.abc import Callable, Sequence
from pathlib import Path

from cdc.binlog.source import Source, usable_position
from cdc.binlog.table_schema import TableSchema
from cdc.capture.gaps import Gaps
from cdc.capture.reader import Reader, open_history
from cdc.capture.requirements import listed_table_problems, raise_first, server_problems
from cdc.config.declarations import ListenerSpec, Origin, Pipeline, TablePattern
from cdc.config.names import ListedColumn
from cdc.config.settings import Settings
from cdc.errors import ConfigError
from cdc.listeners.binding import Binding
from cdc.listeners.columns import withheld_names
from cdc.logs import log
from cdc.mysql.position import Position
from cdc.record import Record
from cdc.state.checkpoint import Checkpoint
from cdc.state.store import open_store
from cdc.worker import Worker


class _Printer:
    def __init__(self, write: Callable[[list[bytes]], None]) -> None:
        self._write = write

    def send(self, records: list[Record], commit_micros: int | None) -> None:
        self._write([record.body for record in records])

    def keep_waiting(self) -> None:
        pass


class _Withholding:
    def __init__(self, declared: Sequence[ListenerSpec], source: Source) -> None:
        listing = (each for each in declared if each.has_column_lists)
        self._listeners = [(each, list(listed_table_problems(each, source))) for each in listing]

    def bind(self, own: ListenerSpec, schema: TableSchema) -> Binding:
        withheld: set[str] = set()
        try:
            for listener, problems in self._listeners:
                if listener.watches(schema.database, schema.table):
                    raise_first(iter(problems))
                    withheld |= withheld_names(listener, schema)
        except ConfigError as problem:
            raise unknown_withholding(problem) from None
        listed = tuple(ListedColumn(None, name) for name in withheld)
        binding = Binding(own.model_copy(update={"exclude_columns": listed or None}), schema)
        if withheld.isdisjoint((*schema.primary_key, schema.row_end)):
            # Nothing else has them decoded, so no row needs to be searched for them.
            return Binding(own, binding.shown)
        return binding


def unknown_withholding(problem: ConfigError) -> ConfigError:
    return ConfigError(
        f"cdc tail cannot tell which columns to withhold. {problem.message}",
        "Correct that, or print every column with --table and --show-withheld.",
    )


def tail(
    settings: Settings,
    tables: Sequence[TablePattern],
    write: Callable[[list[bytes]], None],
    *,
    start: Position | None,
    follow: bool,
    must_exist: bool,
    declared: Sequence[ListenerSpec],
) -> None:
    """Leaves out each column that one of the `declared` listeners withholds."""
    origin = Origin(settings.name, "command", "tail", Path("--table"))
    listener = ListenerSpec(
        origin=origin, table=tuple(tables), queue="-", format="json", optional=not must_exist
    )
    pipeline = Pipeline(settings, [listener], [])
    with Source(settings.mysql) as source:
        raise_first(server_problems(source))
        position = usable_position(source, start) if start else source.end()
        end = None if follow else source.end()
        checkpoint = Checkpoint(position=position, server=source.server.identity)
        history = open_history(pipeline, source, open_store(settings, source.database.query), checkpoint)
        gaps = Gaps(pipeline, Worker("tail"))
        with Reader(pipeline, source, history, checkpoint, gaps, _Printer(write), end=end) as reader:
            reader.tables.bind = _Withholding(declared, source).bind
            log.info("tailing", position=str(position))
            while not reader.has_ended:
                reader.read(timeout=1)
