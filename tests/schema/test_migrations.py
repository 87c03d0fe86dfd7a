"""Migrations under the real commands. MySQL 5.7's binlog tells least: no names, signs or character sets."""

import re

import pytest

from tests.support.broker import texts

AUDIT = '[listener.audit]\ntable = "{database}.t"\nqueue = "audit"\nformat = "json"'
MIGRATIONS = [
    ("ALTER TABLE t ADD b CHAR(2) CHARSET gbk FIRST", {"b": "男", "id": 1, "a": -1}),
    ("ALTER TABLE t MODIFY a INT UNSIGNED FIRST", {"a": 4294967295, "b": "女", "id": 2}),
    ("/* x */ alter TABLE `t` /*!50100 CHANGE a 数量 INT */", {"数量": -1, "b": "", "id": 3}),
    ("ALTER TABLE t DROP b, ADD c ENUM('😀', 'x') AFTER 数量", {"数量": 0, "c": "😀", "id": 4}),
    (
        "CREATE TABLE _t_new LIKE t; ALTER TABLE _t_new MODIFY c ENUM('x', '😀');"
        "INSERT _t_new SELECT * FROM t; RENAME TABLE t TO _t_old, _t_new TO t; DROP TABLE _t_old",
        {"数量": 1, "c": "x", "id": 5},
    ),
    ("DROP TABLE t; CREATE TABLE t (id BIGINT PRIMARY KEY, d DATE)", {"id": 6, "d": "2027-01-02"}),
    (
        "DROP DATABASE {database}; CREATE DATABASE {database} CHARSET gbk; USE {database};"
        "CREATE TABLE t (name TEXT, id CHAR(1) PRIMARY KEY)",
        {"name": "商品", "id": "7"},
    ),
]
ROWS = [list(row.items()) for _, row in MIGRATIONS]


@pytest.fixture(scope="module")
def mysql(mysql_flavor):
    return mysql_flavor("mysql-5.7")


@pytest.fixture
def run(mysql, database):
    """Runs SQL in a database that has the table `t (id, a)`, and returns the binlog's end."""

    def run(sql, *arguments):
        mysql.execute(f"USE {database}; {sql}", arguments or None)
        return mysql.position()

    run("CREATE TABLE t (id INT PRIMARY KEY, a INT)")
    return run


@pytest.fixture
def audited(project, database):
    project.listeners(AUDIT.format(database=database))
    return project


def migrate(run, database):
    for sql, row in MIGRATIONS:
        run("SET sql_mode = '';" + sql.format(database=database))
        run("INSERT INTO t VALUES %s", tuple(row.values()))


def rows_of(changes):
    return [list(change["after"].items()) for change in changes]


def taken(broker, count):
    return [message.json for message in broker.take("audit", count)]


def test_rows_keep_the_columns_they_were_written_with_in_run_replay_and_tail(audited, broker, run, database):
    start = run("DO 0")
    assert audited.start().stop() == 0
    migrate(run, database)

    audited.start()
    assert rows_of(taken(broker, len(ROWS))) == ROWS
    assert audited.cdc("replay", "--from-position", start).returncode == 0
    assert rows_of(taken(broker, len(ROWS))) == ROWS
    assert rows_of(audited.tail(start)) == ROWS


def test_with_no_stored_history_the_creation_is_found_in_the_log(audited, run, database):
    start = run("DO 0")
    migrate(run, database)
    assert rows_of(audited.tail(start)) == ROWS


def test_an_unknown_schema_stops_with_a_position_that_works(audited, run):
    start = run("SET sql_log_bin = 0; ALTER TABLE t ADD b INT")
    run("INSERT INTO t VALUES (1, 2, 3); ALTER TABLE t DROP a; INSERT INTO t VALUES (4, 5)")

    result = audited.cdc("tail", "--from-position", start, "--no-follow")
    assert (result.returncode, result.stdout) == (78, "")
    readable_from = re.search(r"can be read from (\S+) on", result.stderr)[1]
    assert rows_of(audited.tail(readable_from)) == [[("id", 4), ("b", 5)]]


def test_ddl_that_is_not_understood_or_not_logged_falls_back_on_the_catalog(audited, broker, run):
    daemon = audited.start()
    # The server logs these without their character set.
    run("SET sql_mode = ANSI; CREATE TABLE other (a TEXT) SELECT 1 AS a; ALTER TABLE other DROP a, ADD b INT")
    run("DROP TABLE t; SET sql_mode = ANSI; CREATE TABLE t (b ENUM('A')) SELECT 1 AS id, 2 AS a, 'A' AS b")
    assert taken(broker, 1)[0]["after"] == {"id": 1, "a": 2, "b": "A"}

    run("SET sql_log_bin = 0; ALTER TABLE t DROP a")
    run("INSERT INTO t VALUES (2, 1)")
    assert taken(broker, 1)[0]["after"] == {"id": 2, "b": "A"}
    assert "DDL that is not in the binlog" in daemon.log


def test_a_damaged_history_stops_the_daemon_until_the_position_is_set(audited, broker, run):
    assert audited.start().stop() == 0
    run("INSERT INTO t VALUES (1, 2); ALTER TABLE t ADD b INT")
    for path in audited.path.glob("state/**/schema-*-part-0.json"):
        path.write_text(path.read_text().replace('"a"', '"z"'))
    assert audited.start(wait=False).wait() == 78

    position = re.search(r"binlog\.\d+:\d+", audited.cdc("position").stdout)[0]
    assert audited.cdc("position", "set", position).returncode == 0
    audited.start()
    assert taken(broker, 1)[0]["after"] == {"id": 1, "a": 2}


def test_labels_that_the_catalog_masks_are_learnt_from_rows(audited, broker, run):
    run("ALTER TABLE t ADD e ENUM('😀', '?', 'x'), ADD s SET('a', '🙂'); INSERT INTO t VALUES (1, 0, 1, 3)")
    audited.start()
    run("DELETE FROM t; INSERT INTO t VALUES (2, 0, 'x', 'a')")
    deleted, _ = taken(broker, 2)
    assert deleted["before"] == {"id": 1, "a": 0, "e": "😀", "s": "a,🙂"}

    run("INSERT INTO t VALUES (3, 0, '?', '')")
    assert taken(broker, 1)[0]["after"]["e"] == "?"


def test_removing_a_column_that_a_listener_uses_stops_until_the_listener_is_fixed(
    project, broker, run, database
):
    listener = '[listener.prices]\ntable = "{}.t"\nqueue = "prices"\nbody = "{{{}}}"'
    project.listeners(listener.format(database, "a"))
    daemon = project.start()
    run("INSERT INTO t VALUES (1, 10); ALTER TABLE t CHANGE a price INT; INSERT INTO t VALUES (2, 20)")

    assert daemon.wait() == 78
    assert "prices" in daemon.log
    assert "`a`" in daemon.log
    project.listeners(listener.format(database, "price"))
    project.start()
    assert texts(broker.take("prices", 2)) == ["10", "20"]


def test_changes_that_are_not_row_logged_are_logged_and_counted(audited, broker, mysql, run):
    daemon = audited.start()
    rows = mysql.write("rows.tsv", "8\t8\n")
    run(
        "SET binlog_format = STATEMENT; INSERT INTO t VALUES (1, LENGTH('s3cret'));"
        f"LOAD DATA INFILE '{rows}' INTO TABLE t; SET binlog_format = ROW;"
        "ALTER TABLE t PARTITION BY LIST (id) (PARTITION p VALUES IN (1, 8), PARTITION q VALUES IN (2));"
        "ALTER TABLE t DROP PARTITION p; TRUNCATE t;"
        "CREATE TABLE new LIKE t; RENAME TABLE t TO old, new TO t; DROP TABLE t;"
        "RENAME TABLE old TO t; INSERT INTO t VALUES (2, 2)"
    )

    assert [change["op"] for change in taken(broker, 2)] == ["truncate", "insert"]
    counted = dict(re.findall(r'cdc_gaps_total\{cause="(\w+)"\} (\d+)', daemon.get("/metrics").text))
    assert counted == {"unitemised": "3", "truncated": "1", "replaced": "2", "dropped": "1"}
    assert daemon.log.count("Gap.") == len(counted)
    assert "s3cret" not in daemon.log


@pytest.mark.parametrize("metadata", ["NO_LOG", "FULL"])
def test_mariadbs_hidden_columns_and_compressed_ddl(project, mysql_flavor, cleanup, metadata):
    server = mysql_flavor("mariadb-10.11")
    server.execute(
        f"SET GLOBAL binlog_row_metadata = {metadata}, log_bin_compress = ON; CREATE DATABASE hidden"
    )
    cleanup.callback(server.execute, "DROP DATABASE hidden")
    cleanup.callback(server.execute, "SET GLOBAL binlog_row_metadata = DEFAULT, log_bin_compress = DEFAULT")
    start = server.position()
    server.execute(
        f"USE hidden; CREATE TABLE t (id INT PRIMARY KEY COMMENT '{'long' * 99}', a TEXT UNIQUE, ip INET6)"
        "WITH SYSTEM VERSIONING; INSERT INTO t VALUES (1, 'x', '::1'); CREATE OR REPLACE TABLE t (other INT)"
    )
    project.use(mysql=server)
    (change,) = project.tail(start, "--table", "hidden.t")
    assert (change["key"], change["after"]) == ({"id": 1}, {"id": 1, "a": "x", "ip": "::1"})
