"""Columns that are in the binlog and not in the catalog."""

from contextlib import closing

import pytest

from cdc.binlog.rows import RowDecoder
from cdc.binlog.table_map import parse_table_map
from cdc.errors import UnreadableEventError
from cdc.schema import catalog
from tests.binlog.session import SqlSession, decode_all
from tests.schema.support import follow, open_history, source_of

ALIYUN_ROW_ID = "`__#alibaba_rds_row_id#__`"


@pytest.fixture
def rows_of(mysql_flavor, cleanup, tmp_path):
    """Runs `ddl`, then `writes`, and decodes the latter as a history does that was open all along."""

    def read(flavor, metadata, ddl, writes):
        server = mysql_flavor(flavor)
        session = cleanup.enter_context(closing(SqlSession(server)))
        source = cleanup.enter_context(source_of(server))
        if metadata:
            session.set_global("binlog_row_metadata", metadata)
        start = source.end()
        history = open_history(source, tmp_path, f"{session.database}.t", start)
        session.run(ddl)
        position, rows = follow(history, source, start), []
        for body, event in session.rows_events(writes):
            table_map = parse_table_map(body, session.mariadb)
            rows += decode_all(RowDecoder(table_map, history.schema_for(table_map, position), None), [event])
        return rows

    return read


def with_aliyuns_column(insert):
    """Stands in for Aliyun RDS: while the row is written, the table has a column that no DDL has logged."""
    return (
        f"SET sql_log_bin = 0; ALTER TABLE t ADD {ALIYUN_ROW_ID} BIGINT NOT NULL DEFAULT 9;"
        f"SET sql_log_bin = 1; {insert};"
        f"SET sql_log_bin = 0; ALTER TABLE t DROP {ALIYUN_ROW_ID}; SET sql_log_bin = 1"
    )


@pytest.mark.parametrize(
    ("flavor", "metadata"), [("mysql-5.7", None), ("mysql-8.4", None), ("mysql-8.4", "FULL")]
)
def test_aliyuns_row_id_is_left_out(rows_of, monkeypatch, flavor, metadata):
    monkeypatch.setattr(catalog, "is_aliyun_rds", lambda _: True, raising=False)
    writes = with_aliyuns_column("INSERT INTO t (a) VALUES (1)")
    assert rows_of(flavor, metadata, "CREATE TABLE t (a BIGINT)", writes) == [{"a": 1}]


@pytest.mark.parametrize(("is_aliyun", "key"), [(False, ""), (True, "PRIMARY KEY")])
def test_no_other_trailing_bigint_is_taken_for_it(rows_of, monkeypatch, is_aliyun, key):
    if is_aliyun:
        monkeypatch.setattr(catalog, "is_aliyun_rds", lambda _: True, raising=False)
    writes = with_aliyuns_column("INSERT INTO t (a) VALUES (1)")
    with pytest.raises(UnreadableEventError, match="has 2 columns"):
        rows_of("mysql-8.4", None, f"CREATE TABLE t (a BIGINT {key})", writes)


@pytest.mark.parametrize("metadata", [None, "FULL"])
@pytest.mark.parametrize("afterwards", ["DO 0", "OPTIMIZE TABLE t", "CREATE INDEX i ON t (a)"])
def test_mariadb_keeps_the_dropped_columns_of_a_period_where_they_were(rows_of, metadata, afterwards):
    ddl = f"""
        SET system_versioning_alter_history = KEEP;
        CREATE TABLE t (e TIMESTAMP(6) AS ROW END, a INT, s TIMESTAMP(6) AS ROW START, b TIMESTAMP(6) NULL,
            PERIOD FOR SYSTEM_TIME (s, e)) WITH SYSTEM VERSIONING;
        ALTER TABLE t DROP s, DROP e; {afterwards}"""
    assert rows_of("mariadb-10.11", metadata, ddl, "INSERT INTO t VALUES (1, NULL)") == [{"a": 1, "b": None}]
