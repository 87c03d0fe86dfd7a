"""A definition that was worked out wrongly is caught by the catalog, and never passes in silence."""

import json
import re
import zlib

import pytest

from cdc.errors import UnreadableEventError
from cdc.schema import audit, catalog
from cdc.schema.sql import ddl
from tests.binlog.session import SqlSession
from tests.schema.support import column_names, follow, open_history, source_of

LISTENER = '[listener.all]\ntable = "{}.t"\nqueue = "changes"\nformat = "json"'
GENERATE_KEYS = "SET sql_generate_invisible_primary_key = ON"
MOVE = "ALTER TABLE t MODIFY b INT FIRST"


class Scene:
    """The table `t (a, b)`, and a history whose parser takes no notice of MODIFY."""

    def __init__(self, session, source, folder):
        self.session, self.source, self.folder = session, source, folder
        session.run("CREATE TABLE t (a INT, b INT)")
        self.position = source.end()
        self.history = open_history(source, folder, f"{session.database}.t", self.position)

    def follow(self, sql):
        self.session.run(sql)
        self.position = follow(self.history, self.source, self.position)

    def columns(self):
        return column_names(self.history, self.session.database, "t")

    def row_columns(self, table_map):
        return [column.name for column in self.history.schema_for(table_map, self.position).columns]

    def differences(self):
        return [correction.difference for correction in self.history.take_corrections()]


@pytest.fixture
def scene(mysql, cleanup, tmp_path, monkeypatch):
    monkeypatch.setattr(ddl, "_parse_redefinition", lambda *_: None)
    session = SqlSession(mysql)
    cleanup.callback(session.close)
    return Scene(session, cleanup.enter_context(source_of(mysql)), tmp_path)


def test_a_wrong_definition_is_corrected_before_its_first_row_and_later_ddl_is_undone(scene):
    scene.follow(MOVE)
    table_map = scene.session.table_map("INSERT INTO t VALUES (1, 2)")
    scene.session.run("ALTER TABLE t ADD c INT FIRST")
    assert scene.row_columns(table_map) == ["b", "a"]
    assert scene.differences() == ["column 1 is `b`, not `a`"]


def test_a_reader_that_is_far_behind_is_audited_when_it_has_caught_up(scene, monkeypatch):
    monkeypatch.setattr(audit, "_MOST_BYTES_AHEAD", 0)
    scene.follow(MOVE)
    assert scene.row_columns(scene.session.table_map("INSERT INTO t VALUES (1, 2)")) == ["a", "b"]
    scene.history.audit(scene.position)
    assert not scene.differences()

    scene.follow("FLUSH BINARY LOGS")
    scene.history.audit(scene.position)
    assert (scene.columns(), len(scene.differences())) == (["b", "a"], 1)


def test_ddl_that_races_with_the_catalog_is_not_taken_for_a_difference(scene, monkeypatch):
    read_tables = catalog.read_tables

    def read_after_ddl(*arguments):
        monkeypatch.setattr(catalog, "read_tables", read_tables)
        scene.session.run("ALTER TABLE t DROP a, ADD a INT")
        return read_tables(*arguments)

    scene.follow("ALTER TABLE t ADD c INT")
    monkeypatch.setattr(catalog, "read_tables", read_after_ddl)
    scene.history.audit(scene.position)
    assert scene.columns() == ["a", "b", "c"]

    scene.follow("DO 0")
    scene.history.audit(scene.position)
    assert (scene.columns(), scene.differences()) == (["b", "c", "a"], [])


def test_an_audit_is_remembered_and_one_that_is_due_survives_a_restart(scene, monkeypatch):
    def restart():
        scene.history.save(scene.position)
        pattern, version = f"{scene.session.database}.t", scene.history.version
        scene.history = open_history(scene.source, scene.folder, pattern, scene.position, version)

    scene.follow(MOVE)
    restart()
    scene.history.audit(scene.position)
    restart()
    monkeypatch.setattr(catalog, "read_tables", None)
    scene.history.audit(scene.position)
    assert scene.columns() == ["b", "a"]


def test_a_catalog_that_shows_only_some_columns_is_not_believed(scene, mysql, cleanup):
    database = scene.session.database
    mysql.execute(
        "CREATE USER narrow IDENTIFIED BY 'narrow';"
        "GRANT REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO narrow;"
        f"GRANT SELECT (a, b) ON {database}.t TO narrow"
    )
    cleanup.callback(mysql.execute, "DROP USER narrow")
    scene.source = cleanup.enter_context(source_of(mysql, mysql.url.replace("cdc", "narrow")))
    scene.history = open_history(scene.source, scene.folder, f"{database}.t", scene.position)
    scene.follow("ALTER TABLE t ADD c INT")
    scene.history.audit(scene.position)
    assert (scene.columns(), scene.differences()) == (["a", "b", "c"], [])


def store_as_first_released(project, change):
    """Rewrites the stored definitions with only the fields of the first release, and with `change` made."""
    for path in project.path.glob("state/**/schema-*-part-*.json"):
        data = json.loads(path.read_bytes())["data"]
        for fact in (fact for fact in data["facts"] if fact[1]):
            fact[2] = {key: fact[2][key] for key in ("columns", "primary_key", "charset")}
            change(fact[2])
        text = json.dumps(data, separators=(",", ":"))
        path.write_text(f'{{"format":1,"crc32":{zlib.crc32(text.encode())},"data":{text}}}')


@pytest.mark.parametrize("rows_wait", [False, True])
def test_a_wrong_definition_that_was_stored_is_corrected_and_counted_as_a_gap(
    project, broker, mysql, database, rows_wait
):
    insert = f"INSERT INTO {database}.t (tenant) VALUES (77)"
    mysql.execute(f"{GENERATE_KEYS}; CREATE TABLE {database}.t (tenant BIGINT UNSIGNED NOT NULL)")
    project.listeners(LISTENER.format(database))
    assert project.start().stop() == 0
    store_as_first_released(project, lambda table: table["columns"].reverse())
    if rows_wait:
        mysql.execute(insert)

    daemon = project.start()
    daemon.wait_for_log("column 1 is `my_row_id`, not `tenant`")
    if not rows_wait:
        mysql.execute(insert)
    assert broker.take("changes")[0].json["after"] == {"my_row_id": 1, "tenant": 77}
    assert re.search(r'cdc_gaps_total\{cause="schema"\} 1\b', daemon.get("/metrics").text)


def test_a_stored_history_that_lacks_newer_facts_is_still_used(project, broker, mysql, database):
    mysql.execute(f"{GENERATE_KEYS}; CREATE TABLE {database}.t (a INT, old INT);")
    project.listeners(LISTENER.format(database))
    assert project.start().stop() == 0
    store_as_first_released(project, lambda table: None)
    mysql.execute(
        f"USE {database}; INSERT INTO t VALUES (1, 2); ALTER TABLE t ADD tenant BIGINT UNSIGNED FIRST;"
        "INSERT INTO t VALUES (77, 3, 4); ALTER TABLE t DROP old"
    )

    daemon = project.start()
    assert [message.json["after"] for message in broker.take("changes", 2)] == [
        {"my_row_id": 1, "a": 1, "old": 2},
        {"my_row_id": 2, "tenant": 77, "a": 3, "old": 4},
    ]
    assert "Gap" not in daemon.log


def test_a_stop_blames_no_unlogged_ddl_where_there_was_none(scene):
    scene.follow("ALTER TABLE t MODIFY b BIGINT")
    table_map = scene.session.table_map("INSERT INTO t VALUES (1, 2)")
    dropped_at = scene.source.end()
    scene.session.run("ALTER TABLE t DROP a; ALTER TABLE t ADD INDEX (b)")

    with pytest.raises(UnreadableEventError) as raised:
        scene.row_columns(table_map)
    assert "cdc worked out from the logged DDL" in raised.value.message
    assert "the binlog" not in raised.value.message
    assert f"cdc position set {dropped_at}" in raised.value.hint
