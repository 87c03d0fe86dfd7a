"""The port and `format = "canal"` beside a real Canal server, on one binlog."""

import re
import secrets
from contextlib import closing

import pytest

from cdc.sandbox import free_port
from tests.canal.real import CanalServer, JavaClient
from tests.listeners import every_type

VARIANTS = 6
ZONE = "Asia/Shanghai"
# Columns that every_type lacks, with their values.
FURTHER = {
    "flag BOOLEAN": "TRUE",
    "gbk VARCHAR(9) CHARACTER SET gbk": "'华为'",
    "exact VARCHAR(9) COLLATE utf8mb4_bin": "'é'",
    "rounded FLOAT(7,3)": "1.234",
    "padded INT(5) ZEROFILL": "7",
    "whole DECIMAL": "5",
    "note TINYTEXT": "'a'",
    "data LONGBLOB": "'b'",
    "no_year YEAR": "0",
    "comma ENUM('a,b')": "1",
    "numbers JSON": "JSON_ARRAY(1e20, 1.50)",
}
COLUMN = {case.definition: name for name, case in every_type.BY_COLUMN.items()}

# As docs/formats.md and docs/migrating.md list them. First the column, what we send, and what Canal does.
VALUES = {
    (COLUMN["decimal(6,2)"], "0.00", "0.0"),
    (COLUMN["decimal(65,30)"], f"{10**34}.{'0' * 30}", f"{10**34}.{'0' * 27}"),
    (COLUMN["binary(3)"], "A\0\0", "A"),
    ("gbk", "华为", "华为".encode("gbk").decode(errors="replace")),
    ("numbers", "[1e20, 1.50]", "[1.0E20, 1.50]"),
}
TYPES_OF_NULL = {(COLUMN["set('a','b','c')"], -7, 2004), (COLUMN["json"], 12, 1111)}
# Fields in which the two never agree.
OWN_IN_ENTRIES = {
    ("TRANSACTIONBEGIN", "header", "logfileOffset"),
    ("TRANSACTIONBEGIN", "header", "eventLength"),
    ("TRANSACTIONBEGIN", "storeValue", "threadId"),
    ("TRANSACTIONEND", "header", "eventLength"),
}
OWN_IN_FLAT_MESSAGES = {"id", "ts"}


def write_changes(mysql, database):
    mysql.execute(every_type.insert(f"{database}.t"))
    for variant in range(VARIANTS):
        mysql.execute(every_type.insert(f"{database}.t", 10 + variant, variant))
    mysql.execute(f"""
        {every_type.LENIENT}; USE {database};
        INSERT INTO further VALUES ({", ".join(FURTHER.values())});
        BEGIN; UPDATE t SET c0 = 5 WHERE id IN (1, 10); UPDATE t SET id = 2 WHERE id = 1; COMMIT;
        DELETE FROM t WHERE id = 2;
        INSERT INTO pair VALUES (1, 1, 1), (2, 2, 2), (3, 3, NULL);
        UPDATE pair SET a = IF(b = 1, 9, a), c = IF(b = 1, c, 7);
        TRUNCATE further;
        CREATE TABLE one (id INT); ALTER TABLE one ADD x INT; RENAME TABLE one TO two;
        ALTER TABLE two RENAME TO three; ALTER TABLE three ADD y INT, RENAME TO four;
        USE mysql; DROP TABLE {database}.four;
        INSERT INTO {database}.last VALUES (1)
    """)


def differences(ours, theirs, path=()):
    """Each path at which they differ, with both values. A column is known by its name."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        assert list(ours) == list(theirs), path
        for key in ours:
            yield from differences(ours[key], theirs[key], (*path, key))
    elif isinstance(ours, list) and isinstance(theirs, list):
        assert len(ours) == len(theirs), path
        for our, their in zip(ours, theirs, strict=True):
            is_column = path[-1].endswith("Columns")
            yield from differences(our, their, ("column", our["name"]) if is_column else path)
    elif path[-1] in ("es", "executeTime"):
        # Ours is the commit's second, and theirs the statement's.
        assert abs(ours - theirs) < 60_000, path
    elif ours != (re.sub(r"(int|year)\(\d+\)", r"\1", theirs) if "mysqlType" in path and theirs else theirs):
        yield path, ours, theirs


def entries_on(port, client):
    client.join(port)
    return client.take_until(lambda entries: entries[1:] and entries[-2]["header"]["tableName"] == "last")


@pytest.mark.parametrize("flavor", ["mysql-5.7", "mysql-8.0"])  # this Canal cannot read 8.4
def test_entries_and_flat_messages_equal_those_of_real_canal(project, mysql_flavor, broker, cleanup, flavor):
    mysql, database, port = mysql_flavor(flavor), f"db_{secrets.token_hex(4)}", free_port()
    mysql.execute(f"""
        CREATE DATABASE {database} CHARACTER SET utf8mb4; USE {database};
        {every_type.LENIENT}; {every_type.create("t")};
        CREATE TABLE further ({", ".join(FURTHER)});
        CREATE TABLE pair (a INT, b INT, c INT, PRIMARY KEY (b, a));
        CREATE TABLE last (id INT)
    """)
    cleanup.callback(mysql.execute, f"DROP DATABASE {database}")
    project.use(mysql=mysql)
    keys = f'table = "{database}.*"\ntime_zone = "{ZONE}"'
    project.listeners(f'[canal.example]\n{keys}\nlisten = "127.0.0.1:{port}"', "port")
    project.listeners(f'[listener.flat]\n{keys}\nqueue = "flat"\nformat = "canal"', "flat")
    project.start()
    start = mysql.position()
    write_changes(mysql, database)
    canal = cleanup.enter_context(closing(CanalServer(mysql, rf"{database}\..*", start, ZONE)))
    client = cleanup.enter_context(closing(JavaClient()))

    found = set()
    for our, their in zip(entries_on(port, client), entries_on(canal.port, client), strict=True):
        found.update(differences(our, their, (our["entryType"],)))
    assert {path for path, *_ in found} >= OWN_IN_ENTRIES
    assert {each for each in found if each[0] not in OWN_IN_ENTRIES} == {
        *((("column", name, "value"), *both) for name, *both in VALUES),
        *((("column", name, "sqlType"), *both) for name, *both in TYPES_OF_NULL),
        (("ROWDATA", "header", "tableName"), "four", "three"),
    }

    theirs = [canal.flat_message()]
    while theirs[-1]["table"] != "last":
        theirs.append(canal.flat_message())
    found = set()
    for our, their in zip(broker.take("flat", len(theirs)), theirs, strict=True):
        found.update(differences(our.json, their))
    assert {each for each in found if each[0][0] not in OWN_IN_FLAT_MESSAGES} == {
        *((("data", name), *both) for name, *both in VALUES),
        *((("sqlType", name), *both) for name, *both in TYPES_OF_NULL),
        (("table",), "four", "three"),
    }
