"""A table map against the definitions that it does and does not fit."""

import pytest
from msgspec.structs import replace

from cdc.binlog.rows import RowDecoder
from cdc.binlog.table_map import table_name
from cdc.binlog.table_schema import mismatch, schema_from_event
from cdc.errors import UnreadableEventError
from cdc.sandbox.mysql import MARIADB

# A column as it was written, as it is believed to be, the words for that, and the metadata that shows it.
NO_METADATA, MINIMAL, FULL = range(3)
DIFFERENCES = [
    ("v INT", "v INT, w INT", "has 1 columns", NO_METADATA),
    ("v INT, w BIGINT", "v INT", "has 2 columns", NO_METADATA),
    ("v INT", "v BIGINT", "is int in the event", NO_METADATA),
    ("v TEXT", "v LONGTEXT", "is text in the event", NO_METADATA),
    ("v CHAR(5)", "v CHAR(6)", "size 20", NO_METADATA),
    ("v VARCHAR(5)", "v VARCHAR(9)", "size 20", NO_METADATA),
    ("v DECIMAL(6, 2)", "v DECIMAL(7, 2)", "size 6", NO_METADATA),
    ("v DECIMAL(6, 2)", "v DECIMAL(6, 3)", "2 decimal places", NO_METADATA),
    ("v DATETIME(3)", "v DATETIME(4)", "size 3", NO_METADATA),
    ("v BIT(3)", "v BIT(4)", "size 3", NO_METADATA),
    ("v ENUM('a')", "v SET('a')", "is enum in the event", NO_METADATA),
    ("v INT", "v INT UNSIGNED", "is signed", MINIMAL),
    ("v TEXT CHARSET gbk", "v TEXT CHARSET big5", "character set gbk", MINIMAL),
    ("v BLOB", "v TEXT", "character set binary", MINIMAL),
    ("v INT", "w INT", "is named `v`", FULL),
    ("v ENUM('a', 'b')", "v ENUM('b', 'a')", "other labels", FULL),
]


def written_with(session, columns, options=""):
    return session.table_map(
        f"DROP TABLE IF EXISTS t; CREATE TABLE t ({columns}) {options}; INSERT INTO t VALUES ()"
    )


@pytest.mark.parametrize(
    ("flavor", "metadata"),
    [("mysql-5.7", NO_METADATA), ("mysql-8.4", MINIMAL), ("mysql-8.4", FULL), (MARIADB, FULL)],
)
def test_a_definition_that_differs_is_named_and_never_used(session_on, flavor, metadata):
    session = session_on(flavor, metadata == FULL)
    for written, believed, words, needed in DIFFERENCES:
        if needed <= metadata:
            table_map = written_with(session, written)
            assert mismatch(table_map, session.schema("t")) is None
            session.run(f"DROP TABLE t; CREATE TABLE t ({believed})")
            assert words in mismatch(table_map, session.schema("t"))
            with pytest.raises(UnreadableEventError, match=words):
                RowDecoder(table_map, session.schema("t"), None)


def test_the_names_are_read_without_the_rest(session_on):
    session = session_on()
    ((body, _),) = session.rows_events("CREATE TABLE `表 x` (a INT); INSERT INTO `表 x` VALUES (1)")
    assert table_name(body) == (session.database, "表 x")


def test_without_column_names_the_event_gives_no_schema(session_on):
    assert schema_from_event(written_with(session_on(), "v INT"), None) is None


@pytest.mark.parametrize("flavor", ["mysql-8.0", "mysql-8.4", "mysql-9", MARIADB])
def test_with_full_metadata_the_event_alone_gives_the_catalogs_schema(session_on, flavor):
    session = session_on(flavor, full=True)
    table_map = written_with(
        session,
        """a VARCHAR(20) CHARSET gbk NOT NULL, b MEDIUMINT UNSIGNED NOT NULL, c DECIMAL(9, 3), d TIME(2),
        e ENUM('男', '😀'), f SET('é') CHARSET latin1, g MEDIUMBLOB, h BINARY(3), i BIT(9), j POLYGON,
        k TINYTEXT CHARSET utf16, l DOUBLE, m DATE, PRIMARY KEY (b, a(5))""",
    )
    assert schema_from_event(table_map, None) == session.schema("t")


def test_a_stale_definition_adds_only_what_the_event_cannot_say(session_on):
    session = session_on(MARIADB, full=True)
    table_map = written_with(session, "z DECIMAL(5, 2) ZEROFILL, u UUID, e ENUM('a'), n INT")
    true = session.schema("t")
    session.run("ALTER TABLE t MODIFY e ENUM('b', 'a'), MODIFY n BIGINT UNSIGNED FIRST, ADD later INT")
    assert schema_from_event(table_map, session.schema("t")) == true


@pytest.mark.parametrize(
    ("columns", "options", "doubt"),
    [
        ("v DECIMAL(5, 2) UNSIGNED", "", "ZEROFILL"),
        ("v INET6", "", "INET6 or UUID"),
        ("v BINARY(4)", "", "INET4"),
        ("v INT", "WITH SYSTEM VERSIONING", "system versioning"),
    ],
)
def test_what_only_the_definition_says_is_not_guessed(session_on, columns, options, doubt):
    session = session_on(MARIADB, full=True)
    table_map = written_with(session, columns, options)
    with pytest.raises(UnreadableEventError, match=doubt):
        schema_from_event(table_map, None)
    assert schema_from_event(table_map, session.schema("t")) == session.schema("t")


def test_a_collation_that_is_not_known_is_not_guessed(session_on):
    table_map = written_with(session_on(full=True), "v TEXT")
    table_map = replace(table_map, columns=(replace(table_map.columns[0], collation=999),))
    with pytest.raises(UnreadableEventError, match="collation number 999"):
        schema_from_event(table_map, None)
