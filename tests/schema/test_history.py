"""Where a History takes its schemas from, and what it stores."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from cdc.binlog.statement import Statement
from cdc.mysql.position import Position
from cdc.schema import catalog, journal
from cdc.schema.history import Effect, EffectKind
from cdc.state.store import DamagedStateError
from tests.capture.purging import purge_old_logs
from tests.schema.support import column_names, follow, open_history, source_of
from tests.support.waiting import wait_until


class Scene:
    """A server with the table `t (id, a)` in a database of its own, and a state folder."""

    def __init__(self, server, source, database, folder):
        self.server, self.source, self.database, self.folder = server, source, database, folder
        self.start = self.run("CREATE TABLE t (id INT PRIMARY KEY, a INT)")

    def run(self, sql):
        self.server.execute(f"USE {self.database}; {sql}")
        return self.source.end()

    def open(self, start=None, version=None, pattern=None, recording=True):
        return open_history(
            self.source, self.folder, pattern or f"{self.database}.*", start, version, recording
        )

    def record(self, sql):
        """As a daemon would that was started just before. Returns its history and checkpoint."""
        start = self.source.end()
        history = self.open(start)
        history.save(start)
        self.run(sql)
        end = follow(history, self.source, start)
        history.save(end)
        return history, end

    def columns(self, history, table="t"):
        return column_names(history, self.database, table)

    def files(self):
        return {path.name: path.read_bytes() for path in self.folder.glob("*")}

    def purge(self):
        end = self.run("FLUSH BINARY LOGS")
        purge_old_logs(self.server)
        return end


@pytest.fixture
def scene(mysql, database, cleanup, tmp_path):
    return Scene(mysql, cleanup.enter_context(source_of(mysql)), database, tmp_path / "state")


@pytest.fixture
def own_scene(new_mysql, cleanup, tmp_path):
    """For tests that purge or reset the logs."""

    def create(*options):
        server = new_mysql("mysql-5.7", *options)
        server.execute("CREATE DATABASE shop")
        return Scene(server, cleanup.enter_context(source_of(server)), "shop", tmp_path / "state")

    return create


def test_opening_writes_nothing(scene):
    assert scene.columns(scene.open()) == ["id", "a"]
    assert not scene.folder.exists()


def test_added_columns_and_renames_are_undone_to_reach_the_past(scene):
    scene.run(
        "ALTER TABLE t ADD b INT FIRST, RENAME COLUMN a TO z; RENAME TABLE t TO u; CREATE TABLE t (x INT)"
    )
    history = scene.open(scene.start)
    assert scene.columns(history) == ["id", "a"]
    assert list(history.tables()) == [(scene.database, "t")]


def test_a_dropped_column_leaves_the_past_unknown_until_the_reader_passes_the_drop(scene):
    scene.run("ALTER TABLE t DROP a")
    history = scene.open(scene.start)
    assert scene.columns(history) is None
    follow(history, scene.source, scene.start)
    assert scene.columns(history) == ["id"]


def test_ddl_while_the_catalog_is_read_is_not_applied_twice(scene, monkeypatch):
    read_tables = catalog.read_tables

    def read_after_ddl(*arguments):
        monkeypatch.setattr(catalog, "read_tables", read_tables)
        scene.run("ALTER TABLE t CHANGE id a INT, CHANGE a id INT")
        return read_tables(*arguments)

    monkeypatch.setattr(catalog, "read_tables", read_after_ddl)
    history = scene.open(scene.start)
    assert scene.columns(history) is None
    follow(history, scene.source, scene.start)
    assert scene.columns(history) == ["a", "id"]


def test_ddl_that_is_logged_but_not_yet_committed_is_waited_for(scene, cleanup):
    scene.run("SET GLOBAL binlog_group_commit_sync_delay = 1000000")
    cleanup.callback(scene.run, "SET GLOBAL binlog_group_commit_sync_delay = DEFAULT")
    with ThreadPoolExecutor() as pool:
        pool.submit(scene.server.execute, f"ALTER TABLE {scene.database}.t RENAME COLUMN a TO b")
        wait_until(lambda: scene.source.end() > scene.start)
        assert scene.columns(scene.open()) == ["id", "b"]


def test_text_that_cannot_be_tokenized_hides_only_its_own_table(scene):
    history = scene.open(pattern=f"{scene.database}.t")
    effects = history.apply(Statement(scene.start, scene.database, "ALTER TABLE other ADD a ENUM('unclosed"))
    assert effects == [Effect(scene.database, "other", EffectKind.ALTERED)]
    assert scene.columns(history) == ["id", "a"]


def test_a_version_gives_its_own_state_and_what_a_crash_left_past_it_is_replaced(scene):
    history, checkpoint = scene.record("ALTER TABLE t DROP a, ADD b INT")
    version = history.version
    scene.run("ALTER TABLE t DROP b, ADD c INT")
    follow(history, scene.source, checkpoint)
    history.save(checkpoint)

    resumed = scene.open(checkpoint, version)
    assert (resumed.version, scene.columns(resumed)) == (version, ["id", "b"])
    resumed.apply(Statement(checkpoint, scene.database, "ALTER TABLE t ADD other INT"))
    resumed.save(checkpoint)
    assert scene.columns(scene.open(checkpoint, version + 1)) == ["id", "b", "other"]


def test_a_position_is_served_from_the_stored_history_and_from_the_log_past_it(scene):
    _, first = scene.record("ALTER TABLE t DROP a, ADD b INT")
    second = scene.run("ALTER TABLE t DROP b, ADD c INT")
    scene.run("DROP TABLE t")
    found = [scene.columns(scene.open(position)) for position in (scene.start, first, second)]
    assert found == [["id", "a"], ["id", "b"], ["id", "c"]]


def test_a_database_that_becomes_watched_is_taken_from_the_catalog_as_of_the_checkpoint(scene, cleanup):
    other = f"{scene.database}_other"
    scene.run(f"CREATE DATABASE {other}; CREATE TABLE {other}.u (id INT)")
    cleanup.callback(scene.run, f"DROP DATABASE {other}")
    history, checkpoint = scene.record("ALTER TABLE t ADD b INT")
    scene.run(f"ALTER TABLE t DROP a; ALTER TABLE {other}.u ADD later INT")

    for _ in range(2):
        history = scene.open(checkpoint, history.version, f"{scene.database}.t {other}.u")
        assert scene.columns(history) == ["id", "a", "b"]
        assert column_names(history, other, "u") == ["id"]
        history.save(checkpoint)


def test_a_table_from_an_unwatched_database_is_taken_from_the_catalog(scene, cleanup):
    other = f"{scene.database}_other"
    cleanup.callback(scene.run, f"DROP DATABASE {other}")
    history, _ = scene.record(
        f"CREATE DATABASE {other}; CREATE TABLE {other}.u (x INT); CREATE TABLE copy LIKE {other}.u;"
        f"RENAME TABLE {other}.u TO moved; ALTER TABLE moved ADD y INT"
    )
    assert (scene.columns(history, "copy"), scene.columns(history, "moved")) == (["x"], ["x", "y"])


def test_saving_costs_nothing_when_nothing_is_new(scene, monkeypatch):
    history, checkpoint = scene.record("ALTER TABLE t ADD b INT")
    monkeypatch.setattr("cdc.state.store.FolderStore._write", None)
    monkeypatch.setattr(scene.source, "database", None)
    history.save(Position(checkpoint.file, checkpoint.offset + 1000))


def test_statements_that_do_not_matter_are_not_tokenized(scene, monkeypatch):
    history = scene.open()
    monkeypatch.setattr("cdc.schema.sql.parser.tokenize", None)
    for sql in (
        f"GRANT SELECT ON {scene.database}.t TO someone",
        "CREATE USER someone IDENTIFIED BY 'secret'",
        "ALTER TABLE unwatched.t ADD a INT",
        "INSERT INTO unwatched.t VALUES (1)",
    ):
        assert history.apply(Statement(scene.start, "", sql)) == []


def test_a_write_whose_table_lies_beyond_what_is_read_counts_for_the_whole_database(scene):
    sql = f"UPDATE /* {'x' * 5000} */ t SET a = 1"
    effects = scene.open().apply(Statement(scene.start, scene.database, sql))
    assert effects == [Effect(scene.database, None, EffectKind.NOT_ROW_LOGGED)]


def test_damage_stops_a_resume_and_setting_the_position_gets_past_it(scene):
    history, checkpoint = scene.record("ALTER TABLE t ADD b INT")
    for path in scene.folder.glob("*-entries.json"):
        path.write_text(path.read_text().replace('"b"', '"c"'))
    with pytest.raises(DamagedStateError):
        scene.open(checkpoint, history.version)

    scene.run("INSERT INTO t (id) VALUES (1)")
    fresh = scene.open(checkpoint)
    fresh.save(checkpoint)
    assert scene.columns(scene.open(checkpoint, fresh.version)) == ["id", "a", "b"]


def test_setting_the_position_takes_in_ddl_that_was_kept_out_of_the_log(scene):
    scene.record("ALTER TABLE t ADD b INT")
    start = scene.run("SET sql_log_bin = 0; ALTER TABLE t RENAME COLUMN a TO renamed")
    scene.run("INSERT INTO t (id) VALUES (1)")
    assert scene.columns(scene.open(start)) == ["id", "renamed", "b"]


def test_a_position_past_a_corrupt_event_can_be_opened(own_scene):
    scene = own_scene()
    scene.record("ALTER TABLE t ADD b INT")
    start = scene.run("ALTER TABLE t ADD c INT")
    scene.run("INSERT INTO t (id) VALUES (1)")
    with (scene.server.data_directory / start.file).open("r+b") as log:
        log.seek(start.offset - 6)
        log.write(b"?")
    assert scene.columns(scene.open(start)) == ["id", "a", "b", "c"]


def test_a_lost_history_is_worked_out_again_under_a_new_version(scene):
    history = scene.open(scene.start, version=7)
    assert scene.columns(history) == ["id", "a"]
    assert history.version > 7


def test_every_version_survives_paging_and_compaction(scene, monkeypatch):
    monkeypatch.setattr(journal, "_PAGE_BYTES", 300)
    monkeypatch.setattr(journal, "_LEAST_BYTES_TO_COMPACT", 1000)
    history = scene.open()
    history.save(scene.start)
    names = {history.version: "a"}
    for step in range(40):
        position = Position(scene.start.file, scene.start.offset + step)
        sql = f"ALTER TABLE t RENAME COLUMN {names[history.version]} TO c{step}"
        history.apply(Statement(position, scene.database, sql))
        names[history.version] = f"c{step}"
        if step % 3 == 0:
            history.save(Position(position.file, position.offset + 1))
        if step % 9 == 0:
            history = scene.open(Position(position.file, position.offset + 1), history.version)
    assert sum(name.endswith("head.json") for name in scene.files()) > 2
    assert {version: scene.columns(scene.open(scene.start, version))[1] for version in names} == names


def test_history_from_before_the_oldest_log_is_pruned_and_a_reset_log_is_not_mistaken(own_scene, monkeypatch):
    scene = own_scene()
    monkeypatch.setattr(journal, "_LEAST_BYTES_TO_COMPACT", 0)
    history, checkpoint = scene.record("ALTER TABLE t ADD b INT; ALTER TABLE t ADD c INT")
    assert sum(name.endswith("head.json") for name in scene.files()) == 2
    checkpoint = scene.purge()
    history.save(checkpoint)
    assert sum(name.endswith("head.json") for name in scene.files()) == 1
    assert scene.columns(scene.open(checkpoint, history.version)) == ["id", "a", "b", "c"]

    # The same file name and a later offset, with no trace of the rename in the new log.
    scene.run("ALTER TABLE t CHANGE a renamed INT; DO SLEEP(1); RESET MASTER; FLUSH BINARY LOGS")
    start = scene.run("INSERT INTO t (id) VALUES (1)")
    scene.run("INSERT INTO t (id) VALUES (2)")
    assert start.file == checkpoint.file
    assert scene.columns(scene.open(start, recording=False)) == ["id", "renamed", "b", "c"]


def test_schemas_carry_over_a_failover(scene, mysql_flavor, cleanup):
    history, _ = scene.record("ALTER TABLE t DROP a, ADD b INT")
    promoted = cleanup.enter_context(source_of(mysql_flavor("mysql-8.0")))
    start, pattern = promoted.end(), f"{scene.database}.*"
    for _ in range(2):  # the second time, as after a crash before the new checkpoint was written
        carried = open_history(promoted, scene.folder, pattern, start, history.version)
        assert scene.columns(carried) == ["id", "b"]
        carried.save(start)
    newest = max(name for name in scene.files() if name.endswith("head.json"))
    assert json.loads(scene.files()[newest])["data"]["server"] == promoted.server.identity
    assert open_history(promoted, scene.folder, pattern, start, carried.version).version == carried.version


def test_names_are_folded_where_the_server_folds_them(own_scene):
    scene = own_scene("--lower-case-table-names=1")
    history = scene.open(pattern="Shop.T")
    scene.run("ALTER TABLE SHOP.T ADD Extra INT; RENAME TABLE T TO Other")
    follow(history, scene.source, scene.start)
    assert list(history.tables()) == [("shop", "other")]
    assert scene.columns(history, "other") == ["id", "a", "Extra"]


def test_utf8_means_what_mariadb_is_set_to_take_it_for(mysql_flavor, cleanup, tmp_path):
    server = mysql_flavor("mariadb-10.11")
    server.execute("SET GLOBAL old_mode = ''; CREATE DATABASE wide")
    cleanup.callback(server.execute, "SET GLOBAL old_mode = DEFAULT; DROP DATABASE wide")
    scene = Scene(server, cleanup.enter_context(source_of(server)), "wide", tmp_path)
    history, _ = scene.record("ALTER TABLE t ADD b TEXT CHARSET utf8, ADD c TEXT COLLATE utf8_bin")
    assert [column.charset for column in history.schema("wide", "t").columns[2:]] == ["utf8mb4"] * 2
