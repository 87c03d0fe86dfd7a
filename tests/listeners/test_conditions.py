"""A condition's value matches the rows that hold it, or is refused. NULL can be asked for."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from cdc import listener, testing
from cdc.errors import ConfigError
from tests.support.broker import texts

# A column's type, a value as SQL and as a condition spell it, and values that the column can never hold.
TYPES = [
    ("TINYINT", "-128", '"-128"', ["128", '"1e999999999"', '"yes"', "1.5"]),
    ("INT UNSIGNED NOT NULL DEFAULT 1", "0", "false", ["-1", "{ null = true }", '"NULL"']),
    ("BIT(2)", "3", "3", ["4"]),
    ("YEAR", "2024", "2024", ["24"]),
    ("DECIMAL(4,2) ZEROFILL", "9.5", "9.5", ["100", "-1"]),
    ("FLOAT", "0.1", "0.1", ["0.123456789", "1e39", "nan"]),
    ("DOUBLE(5,2)", "1.25", "1.25", ["1.255"]),
    ("CHAR(2)", "'ab'", '"ab"', ['"abc"', '"a "']),
    ("VARCHAR(9) CHARACTER SET latin1", "'NULL'", '"NULL"', ['"数"']),
    ("BINARY(2)", "'a'", '"a"', ['"abc"']),
    ("ENUM('paid', 'NULL')", "'NULL'", '"NULL"', ['"Paid"', "1"]),
    ("ENUM('paid') CHARACTER SET binary", "'paid'", '"paid"', ['"open"']),
    ("SET('red', 'blue')", "'red,blue'", '"blue,red"', ['"red,green"']),
    ("DATE", "'2024-05-17'", '"2024-05-17"', ['"17/05/2024"', '"2024-13-01"', '""', "0"]),
    ("DATETIME(3)", "'2024-05-17'", '"2024-05-17"', ['"now"', '"2024-05-17 09:30:00.0001"']),
    ("TIMESTAMP NULL", "FROM_UNIXTIME(60)", '"1970-01-01T00:01"', ['"2024-05-17 09:30:00+08:00"']),
    ("TIME(1)", "'-9:30:00.5'", '"-9:30:00.50"', ['"839:00:00"', '"noon"']),
    ("JSON", "'\"a\"'", "'\"a\"'", ['"a"']),
    ("POINT", "POINT(1, 2)", "{ null = false }", ['"POINT(1 2)"']),
]


def declare(project, table, conditions):
    keys = f'table = "{table}"\nbody = "{{id}}"'
    sections = (f'[listener.{name}]\n{keys}\nqueue = "{name}"\n{it}\n' for name, it in conditions.items())
    project.listeners("".join(sections))


@pytest.fixture
def every_type(mysql, database):
    columns = ", ".join(f"c{n} {each[0]}" for n, each in enumerate(TYPES))
    mysql.execute(f"CREATE TABLE {database}.t (id INT PRIMARY KEY, {columns})")
    return f"{database}.t"


def test_a_value_matches_however_it_is_spelt(project, mysql, broker, every_type):
    conditions = {f"c{n}": f"where = {{ c{n} = {each[2]} }}" for n, each in enumerate(TYPES)}
    declare(project, every_type, conditions | {"last": "where = { id = 3 }"})
    project.start()
    mysql.execute(f"""
        INSERT INTO {every_type} (id) VALUES (1);
        INSERT INTO {every_type} VALUES (2, {", ".join(each[1] for each in TYPES)});
        INSERT INTO {every_type} (id) VALUES (3)
    """)
    broker.take("last")
    assert {name: texts(broker.take(name, timeout=10)) for name in conditions} == {
        name: ["2"] for name in conditions
    }


def test_a_value_that_the_column_cannot_hold_is_refused(project, broker, every_type):
    conditions = {
        f"c{n}_{count}": f"enters = {{ c{n} = {value} }}"
        for n, each in enumerate(TYPES)
        for count, value in enumerate(each[3])
    }
    declare(project, every_type, conditions)
    said = project.cdc("check").stdout
    assert [name for name in conditions if f"`{name}` compares" not in said] == []
    assert "Did you mean `paid`? For NULL, write c10 = { null = true }." in " ".join(said.split())
    declare(project, every_type, {"typo": 'where = { c10 = "payed" }'})
    assert project.cdc("run").returncode == 78


def test_soft_deletes(project, mysql, database, broker):
    mysql.execute(f"CREATE TABLE {database}.t (id INT PRIMARY KEY, deleted_at DATETIME, note TEXT)")
    expected = {
        "leaves = { deleted_at = { null = true } }": "12",
        'leaves = { deleted_at = "NULL" }': "12",
        "enters = { deleted_at = { null = true } }": "122",
        "enters = { deleted_at = { null = false } }": "12",
        'where = { deleted_at = "not null", note = "NULL" }': "1",
        'where = { deleted_at = ["2001-01-01", { null = true }], id = 1 }': "11",
        'where = { note = "NULL" }': "11",
        "where = { note = { null = true } }": "222",
    }
    declare(project, f"{database}.t", {f"q{n}": keys for n, keys in enumerate(expected)})
    daemon = project.start()
    mysql.execute(f"""
        USE {database};
        INSERT INTO t VALUES (1, NULL, 'NULL'), (2, NULL, NULL);
        UPDATE t SET deleted_at = NOW();
        UPDATE t SET deleted_at = NULL WHERE id = 2
    """)
    for n, (keys, bodies) in enumerate(expected.items()):
        assert "".join(texts(broker.take(f"q{n}", len(bodies)))) == bodies, keys
    assert daemon.stop() == 0
    assert [broker.depth(f"q{n}") for n in range(len(expected))] == [0] * len(expected)


def test_a_label_that_goes_or_is_in_one_shard_stops_nothing(project, mysql, database, broker):
    mysql.execute(f"""
        USE {database};
        CREATE TABLE t0 (id INT PRIMARY KEY, state ENUM('new', 'old'));
        CREATE TABLE t1 (id INT PRIMARY KEY, state ENUM('new'))
    """)
    declare(project, f"{database}.t*", {"q": 'where = { state = ["new", "old"] }'})
    assert project.start().stop() == 0
    mysql.execute(f"USE {database}; ALTER TABLE t0 MODIFY state ENUM('new'); INSERT t0 VALUES (1, 'new')")
    daemon = project.start()
    assert texts(broker.take("q")) == ["1"]
    assert daemon.stop() == 0
    said = [json.loads(line)["event"] for line in project.start().log.splitlines()]
    assert any("compares `state` with 'old'" in each for each in said)


def returning_yes(**keys):
    return listener(name="it", table="shop.t", queue="q", **keys)(lambda change: "yes")


@pytest.mark.parametrize("null", [None, {"null": True}, "NULL"])
def test_null_in_python(null):
    live, gone = {"id": 1, "deleted_at": None}, {"id": 1, "deleted_at": datetime(2024, 5, 17)}
    leaving = returning_yes(leaves={"deleted_at": null})
    assert testing.update(leaving, live, gone) and testing.delete(leaving, live)
    assert not (testing.update(leaving, gone, live) or testing.delete(leaving, gone))
    entering = returning_yes(enters={"deleted_at": {"null": False}})
    assert testing.update(entering, live, gone) and not testing.insert(entering, live)


def test_testing_reads_and_refuses_values_as_capture_does():
    row = {"at": datetime(2024, 5, 17, tzinfo=UTC), "took": timedelta(hours=1), "tags": {"a", "b"}}
    assert testing.insert(returning_yes(where={"at": "2024-05-17", "took": "1:00", "tags": "b,a"}), row)
    with pytest.raises(ConfigError, match="cannot hold"):
        testing.insert(returning_yes(where={"at": "yesterday"}), row)
