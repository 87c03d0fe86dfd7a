"""What the servers put into rows events, and leave out of them."""

import weakref
from itertools import product

import pytest
from msgspec.structs import replace

from cdc.binlog.rows import ENDED, RowDecoder
from cdc.binlog.rows.unrolled import unroll
from cdc.binlog.table_map import parse_table_map
from cdc.errors import UnreadableEventError
from cdc.sandbox.mysql import FLAVORS, MARIADB
from tests.binlog.session import decode_all, exact


def test_metadata_is_counted_past_year_and_geometry_columns(any_session):
    any_session.run("""
        CREATE TABLE t (y YEAR, b BIT(3), s INT, u INT UNSIGNED, g POINT, j JSON, l CHAR(2) CHARSET latin1,
            e ENUM('é') CHARSET latin1, k VARCHAR(2) CHARSET gbk, w TEXT CHARSET utf16)
    """)
    images = any_session.images(
        "INSERT INTO t VALUES (2001, 5, -1, 4294967295, NULL, NULL, 'é', 1, '语', 'ü')"
    )
    assert list(images[0].values()) == [2001, 5, -1, 4294967295, None, None, "é", "é", "语", "ü"]


def test_what_the_binlog_cuts_or_leaves_unsaid_is_restored(any_session):
    any_session.run("""
        CREATE TABLE t (b BINARY(4), f FLOAT, z DECIMAL(6, 2) ZEROFILL, i INT(5) ZEROFILL, d DOUBLE(5, 2))
    """)
    images = any_session.images("INSERT INTO t VALUES ('a', 1234567.875, 1.5, 7, 1.14)")
    assert exact(images) == exact([{"b": b"a\0\0\0", "f": 1234567.9, "z": "0001.50", "i": 7, "d": 1.14}])


def test_a_table_without_a_primary_key_has_whole_rows_with_its_generated_columns(any_session):
    any_session.run("CREATE TABLE t (a INT, v INT AS (a + 1) VIRTUAL, s TEXT AS (CONCAT('n', a)) STORED)")
    images = any_session.images("INSERT INTO t (a) VALUES (1); UPDATE t SET a = 5; DELETE FROM t")
    old, new = {"a": 1, "v": 2, "s": "n1"}, {"a": 5, "v": 6, "s": "n5"}
    assert images == [old, old, new, new]


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("flavor", ["mysql-8.0", "mysql-8.4", "mysql-9"])
def test_invisible_columns_are_in_the_row_and_those_of_functional_indexes_are_not(session_on, flavor, full):
    session = session_on(flavor, full)
    session.run("""
        SET sql_generate_invisible_primary_key = ON;
        CREATE TABLE t (a INT, b INT INVISIBLE DEFAULT 9, j JSON, KEY ((a + 1)),
            KEY ((CAST(j AS UNSIGNED ARRAY))));
        ALTER TABLE t ADD z INT
    """)
    images = session.images("INSERT INTO t VALUES (5, '[1]', 6)")
    assert images == [{"my_row_id": 1, "a": 5, "b": 9, "j": "[1]", "z": 6}]


@pytest.mark.parametrize("flavor", FLAVORS)
def test_a_column_that_an_image_leaves_out_has_no_key(session_on, flavor):
    session = session_on(flavor)
    session.run("""
        CREATE TABLE t (id INT PRIMARY KEY, a INT, b INT, t TEXT); INSERT INTO t VALUES (1, 2, NULL, 'text');
        SET binlog_row_image = NOBLOB
    """)
    assert session.images("UPDATE t SET a = 3") == [
        {"id": 1, "a": 2, "b": None},
        {"id": 1, "a": 3, "b": None},
    ]
    session.run("SET binlog_row_image = MINIMAL")
    images = session.images("UPDATE t SET a = NULL; UPDATE t SET b = 4; DELETE FROM t")
    assert images == [{"id": 1}, {"a": None}, {"id": 1}, {"b": 4}, {"id": 1}]


def test_an_insert_of_defaults_under_minimal_is_a_row_without_columns(session_on):
    session = session_on()
    session.run("CREATE TABLE t (a INT DEFAULT 3); SET binlog_row_image = MINIMAL")
    assert session.images("INSERT INTO t VALUES ()") == [{}]


def test_a_decoder_follows_more_kinds_of_image_than_it_remembers(session_on):
    session = session_on()
    names = [f"c{bit}" for bit in range(7)]
    session.run(f"CREATE TABLE t ({' INT, '.join(names)} INT); SET binlog_row_image = MINIMAL")
    rows = [{name: bits for bit, name in enumerate(names) if bits >> bit & 1} for bits in range(1, 128)] * 2
    inserts = (f"INSERT INTO t SET {', '.join(f'{name} = {row[name]}' for name in row)}" for row in rows)
    assert session.images(f"BEGIN; {'; '.join(inserts)}; COMMIT") == rows


def test_generated_functions_are_bounded_however_many_tables_are_busy(session_on, monkeypatch):
    session = session_on()
    session.run("CREATE TABLE t (a INT, b TEXT, c INT, d TEXT)")
    ((body, event),) = session.rows_events("INSERT INTO t VALUES (1, 'b', 3, 'd')")
    functions = weakref.WeakSet()

    def unroll_and_watch(*arguments):
        functions.add(function := unroll(*arguments))
        return function

    monkeypatch.setattr("cdc.binlog.rows.decoder.unroll", unroll_and_watch)
    monkeypatch.setattr("cdc.binlog.rows.decoder.MOST_UNROLLED_COLUMNS", 50)
    decoders = [RowDecoder(parse_table_map(body, False), session.schema("t"), None) for _ in range(20)]
    for decoder in decoders * 2:
        assert decode_all(decoder, [event] * 150) == [{"a": 1, "b": "b", "c": 3, "d": "d"}] * 150
    assert len(functions) == 5


def test_neighbouring_flags_may_be_empty_wide_or_null(session_on):
    session = session_on()
    session.run("CREATE TABLE t (id INT PRIMARY KEY, a CHAR(1), b VARCHAR(1), c CHAR(1))")
    rows = list(enumerate(product(["1", "", "\1", "是", None], repeat=3)))
    literals = ", ".join(
        repr((key, *flags)).replace("None", "NULL").replace("\\x01", "\1") for key, flags in rows
    )
    images = session.images(f"INSERT INTO t VALUES {literals}")
    assert [tuple(row.values()) for row in images] == [(key, *flags) for key, flags in rows]


def test_rows_of_a_partitioned_table_are_read_past_their_extra_data(session_on):
    session = session_on()
    session.run("CREATE TABLE t (id INT PRIMARY KEY) PARTITION BY HASH (id) PARTITIONS 3")
    images = session.images("INSERT INTO t VALUES (1), (2), (4); UPDATE t SET id = 6 WHERE id = 2")
    assert [row["id"] for row in images] == [1, 2, 4, 2, 6]


def test_a_table_of_a_thousand_columns_is_read(session_on):
    session = session_on(full=True)
    kinds = ["INT", "VARCHAR(9)", "TINYINT UNSIGNED NOT NULL"]
    columns = ", ".join(f"c{number} {kinds[number % 3]}" for number in range(1000))
    values = ", ".join(str(number % 200) if number % 7 else "DEFAULT" for number in range(1000))
    session.run(f"CREATE TABLE t ({columns}) ENGINE = MyISAM; INSERT INTO t VALUES ({values})")
    before = session.select("t")
    assert session.images("UPDATE t SET c1 = 'longer', c500 = 1, c997 = NULL") == before + session.select("t")


def test_names_and_labels_that_look_like_code_stay_text(session_on):
    session = session_on(full=True)
    name = "'] = 1; raise SystemExit # \"\\{p}\n%s"
    session.run(f"CREATE TABLE t (`{name}` ENUM('\"); exit(', '{{0}}'), data INT, p INT)")
    assert session.images("INSERT INTO t VALUES (1, 2, 3)") == [{name: '"); exit(', "data": 2, "p": 3}]


def test_labels_beyond_the_basic_plane_are_whole(any_session):
    any_session.run("CREATE TABLE t (e ENUM('?', '😀'), s SET('𝄞', 'é'), b ENUM('a', 'b') CHARSET binary)")
    images = any_session.images("INSERT INTO t VALUES (1, 3, 1), (2, 2, 2)")
    assert images == [{"e": "?", "s": "𝄞,é", "b": b"a"}, {"e": "😀", "s": "é", "b": b"b"}]


def test_a_label_that_is_not_known_stops_only_the_rows_that_hold_it(session_on):
    session = session_on()
    session.run("CREATE TABLE t (e ENUM('a', 'b'), s SET('a', 'b'))")
    pairs = session.rows_events("; ".join(f"INSERT INTO t VALUES {row}" for row in [(1, 1), (2, 1), (1, 3)]))
    schema = session.schema("t")
    schema = replace(schema, columns=tuple(replace(column, labels=("a", None)) for column in schema.columns))
    decoder = RowDecoder(parse_table_map(pairs[0][0], False), schema, None)
    assert decode_all(decoder, [pairs[0][1]]) == [{"e": "a", "s": "a"}]
    for (_, event), column in zip(pairs[1:], "es", strict=True):
        with pytest.raises(UnreadableEventError, match=f"label 2 of the column `{column}`"):
            decode_all(decoder, [event])


def test_a_vector_is_its_bytes(session_on):
    session = session_on("mysql-9", full=True)
    session.run("CREATE TABLE t (v VECTOR(2), l CHAR(1) CHARSET latin1)")
    images = session.images("INSERT INTO t VALUES (TO_VECTOR('[1, -2]'), 'é')")
    assert images == session.select("t") == [{"v": bytes.fromhex("0000803f000000c0"), "l": "é"}]


@pytest.mark.parametrize("full", [False, True])
def test_mariadbs_own_types_are_told_from_binary(session_on, full):
    session = session_on(MARIADB, full)
    session.run("""
        CREATE TABLE t (a INET4, b INET6, u UUID, r BINARY(16), j JSON, c TEXT COMPRESSED, w BLOB COMPRESSED);
        SET column_compression_zlib_wrap = ON
    """)
    uuid = "123e4567-e89b-12d3-a456-426614174000"
    row = ["10.0.0.0", "::ffff:1.2.3.4", uuid, b"0123456789abcdef", '{"b":1,  "a":2}', "é" * 999, b""]
    literals = ", ".join(repr(value.decode() if isinstance(value, bytes) else value) for value in row)
    assert list(session.images(f"INSERT INTO t VALUES ({literals})")[0].values()) == row


def test_mariadbs_compressed_rows_events_reach_tail(session_on, new_project):
    session = session_on(MARIADB)
    session.run("CREATE TABLE t (id INT PRIMARY KEY, t TEXT)")
    session.set_global("log_bin_compress", "ON")
    start = session.server.position()
    pairs = session.rows_events(
        "INSERT INTO t VALUES (1, REPEAT('é', 500)); UPDATE t SET id = 2; DELETE FROM t"
    )
    assert [event[4] for _, event in pairs] == [166, 167, 168]
    changes = new_project(mysql=session.server).tail(start, "--table", f"{session.database}.t")
    old, new = {"id": 1, "t": "é" * 500}, {"id": 2, "t": "é" * 500}
    assert [(change["before"], change["after"]) for change in changes] == [
        (None, old),
        (old, new),
        (new, None),
    ]


@pytest.mark.parametrize("full", [False, True])
def test_the_hashes_of_long_unique_keys_are_not_in_the_row(session_on, full):
    session = session_on(MARIADB, full)
    session.run("CREATE TABLE t (a TEXT UNIQUE, b BLOB UNIQUE); ALTER TABLE t ADD z BIGINT")
    assert session.images("INSERT INTO t VALUES ('a', 'b', 1)") == [{"a": "a", "b": b"b", "z": 1}]


@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("explicit", [False, True])
def test_a_system_versioned_table_shows_only_its_current_rows(session_on, full, explicit):
    session = session_on(MARIADB, full)
    period = """, since TIMESTAMP(6) AS ROW START, until TIMESTAMP(6) AS ROW END,
        PERIOD FOR SYSTEM_TIME (since, until)"""
    session.run(
        f"CREATE TABLE t (id INT PRIMARY KEY, a TEXT UNIQUE {period * explicit}) WITH SYSTEM VERSIONING"
    )
    inserted = session.images("INSERT INTO t (id, a) VALUES (1, 'old')")
    assert inserted == session.select("t")
    assert session.images("UPDATE t SET a = 'new'") == inserted + session.select("t")
    before, after = session.images("DELETE FROM t", wanted=["a"])
    assert before == {"a": "new"}
    assert after is ENDED
    assert session.images("DELETE HISTORY FROM t") == []


def test_a_bit_that_mysql_5_7_sets_past_the_labels_of_a_set_is_ignored(session_on):
    session = session_on("mysql-5.7")
    labels = ", ".join(f"'m{number}'" for number in range(33))
    session.run(f"""
        CREATE TABLE t (a SET('x', 'y')); INSERT INTO t VALUES (3);
        ALTER TABLE t MODIFY a SET({labels})
    """)
    assert session.run("SELECT a, a + 0 <> 0 FROM t") == [("", "1")]
    assert session.images("DELETE FROM t") == [{"a": ""}]
