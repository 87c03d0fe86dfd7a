"""Rows become JSON from MySQL's own bytes. That must say what encoding their parsed values would."""

import json
import os
from contextlib import closing
from decimal import Decimal
from random import Random

import pytest

from cdc.apply.views.query_result import QueryResult, encode_json, json_cells, json_objects
from cdc.config.settings import MySQLSettings
from cdc.mysql.database import Database
from tests.binlog.random_values import RandomValues
from tests.binlog.session import SqlSession

TABLES = int(os.environ.get("ROWS_TABLES", 40))
COLUMNS, ROWS = 30, 8


@pytest.fixture
def open_session(mysql_flavor, cleanup):
    """A session, and a function from a query in its database to what it finds."""

    def open_session(flavor="mysql-8.4"):
        session = cleanup.enter_context(closing(SqlSession(mysql_flavor(flavor))))
        settings = MySQLSettings(url=session.server.root_url)
        database = cleanup.enter_context(Database(settings, session=[f"USE {session.database}"], text=True))

        def find(sql):
            return QueryResult([], [], database.select(sql).by_name())

        return session, find

    return open_session


def objects(found, left_out=None):
    return json_objects({name: json_cells(column) for name, column in found.columns.items()}, left_out)


def parsed(text):
    return json.loads(text.decode(), parse_float=Decimal)


@pytest.mark.parametrize("flavor", ["mysql-8.4", "mysql-5.7", "mariadb-10.11"])
def test_random_rows_of_every_type_whatever_their_neighbours(open_session, flavor):
    session, find = open_session(flavor)
    for seed in range(TABLES):
        random = Random(f"{flavor} {seed}")
        values = RandomValues(random, session)
        columns = [values.column() for _ in range(COLUMNS)]
        definitions = ", ".join(f"c{number} {kind} NULL" for number, (kind, _) in enumerate(columns))
        session.run(f"DROP TABLE IF EXISTS t; CREATE TABLE t (id INT, {definitions}) ENGINE = MyISAM")
        for key in range(ROWS):
            literals = ("NULL" if random.random() < 0.1 else literal() for _, literal in columns)
            session.run(f"INSERT IGNORE INTO t VALUES ({key}, {', '.join(literals)})")
        page = find("SELECT * FROM t ORDER BY id")
        assert list(map(parsed, objects(page))) == parsed(encode_json(page.rows())), seed
        alone = [objects(find(f"SELECT * FROM t WHERE id = {key}"))[0] for key in range(ROWS)]
        assert alone == objects(page), seed


@pytest.mark.parametrize("flavor", ["mysql-8.4", "mysql-5.7"])
def test_each_character_that_json_escapes_is_found(open_session, flavor):
    _, find = open_session(flavor)
    for code in range(128):
        character = f"CHAR({code} USING utf8mb4)"
        (row,) = objects(find(f"SELECT {character} AS text, JSON_ARRAY({character}) AS list"))
        assert parsed(row) == {"text": chr(code), "list": [chr(code)]}


def test_numbers_keep_their_digits_and_lose_their_padding(open_session):
    session, find = open_session()
    session.run("""
        CREATE TABLE t
            (i INT(5) ZEROFILL, d DECIMAL(12, 8) ZEROFILL, small DECIMAL(12, 8), y YEAR, f FLOAT ZEROFILL);
        INSERT INTO t VALUES (0, 0, 0, 0, -0e0), (120, 10.5, -0.00000001, 2027, 0.5)
    """)
    assert objects(find("SELECT * FROM t")) == [
        b'{"i":0,"d":0.00000000,"small":0.00000000,"y":0,"f":-0.0}',
        b'{"i":120,"d":10.50000000,"small":-0.00000001,"y":2027,"f":0.5}',
    ]


@pytest.mark.parametrize("flavor", ["mysql-8.4", "mysql-5.7", "mariadb-10.11"])
@pytest.mark.parametrize(
    "form", ["{}", "MAX({})", "IFNULL({0}, {0})", "IF(TRUE, {}, NULL)", "(SELECT {} FROM t LIMIT 1)"]
)
def test_an_expression_gives_the_number_whatever_type_the_server_claims(open_session, flavor, form):
    session, find = open_session(flavor)
    session.run("""
        CREATE TABLE t (padded DECIMAL(6, 2) ZEROFILL, flag BIT(1), bits BIT(12));
        INSERT INTO t VALUES (1.5, 1, 65)
    """)
    columns = ", ".join(f"{form.format(name)} AS {name}" for name in ("padded", "flag", "bits"))
    assert objects(find(f"SELECT {columns} FROM t")) == [b'{"padded":1.50,"flag":1,"bits":65}']


def test_a_long_binary_value_inside_json_is_read_on_mysql_5_7(open_session):
    _, find = open_session("mysql-5.7")
    (row,) = objects(find("SELECT JSON_ARRAY(CAST(REPEAT('a', 60) AS BINARY)) AS list"))
    assert parsed(row)["list"][0].endswith(f"{'YWFh' * 19}\nYWFh")


def test_names_stay_names_and_any_field_can_be_left_out(open_session):
    _, find = open_session()
    found = find(" UNION ALL ".join(["""SELECT '%b' AS `100%`, 2 AS `"%b\\`"""] * 4))
    first, second = found.columns
    assert list(map(parsed, objects(found, {1: {first}, 2: {second}, 3: {first, second}}))) == [
        {"100%": "%b", '"%b\\': 2},
        {'"%b\\': 2},
        {"100%": "%b"},
        {},
    ]
