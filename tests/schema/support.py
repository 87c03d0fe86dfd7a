"""A History on a real server, driven as the reader drives it."""

from msgspec.structs import replace

from cdc.binlog.source import Source
from cdc.config.declarations import TablePattern
from cdc.config.settings import MySQLSettings
from cdc.schema.history import History
from cdc.state.store import FolderStore


def source_of(server, url=None):
    return Source(MySQLSettings(url=url or server.url))


def open_history(source, folder, pattern, start=None, version=None, recording=True):
    return History.open(
        source,
        FolderStore(folder),
        patterns=[TablePattern.parse(text) for text in pattern.split()],
        start=start or source.end(),
        version=version,
        recording=recording,
    )


def follow(history, source, start):
    """Applies the statements from `start` to the log's end, and returns that end."""
    end = source.end()
    for statement in source.statements(start, end):
        history.apply(statement)
    return end


def assert_same_table(ours, shown, sql):
    """`shown` is from the catalog."""
    shown = shown.completed_by(ours)
    assert ours.columns == shown.columns, sql
    assert ours.hashed_keys >= shown.hashed_keys, sql
    ours = replace(ours, hashed_keys=shown.hashed_keys, confirmed=shown.confirmed)
    if not ours.row_id:  # which alone makes these matter
        ours = replace(ours, innodb=shown.innodb, partitioned=shown.partitioned)
    assert ours == shown, sql


def column_names(history, database, table):
    schema = history.schema(database, table)
    return schema and [column.name for column in schema.columns]
