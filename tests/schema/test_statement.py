"""Query events as a server writes them, and damaged."""

from contextlib import closing
from random import Random

import pytest

from cdc.binlog.statement import parse_statement
from cdc.config.declarations import TablePattern
from cdc.errors import UnreadableEventError
from cdc.mysql.position import Position
from cdc.schema.apply_ddl import apply_statement
from cdc.schema.operations import Dialect
from cdc.schema.schema_state import SchemaState, Scope
from cdc.schema.sql.parser import Parser
from tests.binlog.session import SqlSession

POSITION = Position("binlog.000001", 4)
SQL = "CREATE TABLE t (id INT PRIMARY KEY, `名` ENUM('s3cret', 'b') DEFAULT 'b', c DECIMAL(5,2)) CHARSET gbk"


@pytest.fixture(scope="module")
def event(mysql):
    with closing(SqlSession(mysql)) as session:
        return session.events(f"SET character_set_server = koi8r; {SQL}")[-1][:-4]


def test_the_text_is_read_and_never_shown(event):
    statement = parse_statement(event + b"sum!", len(event), POSITION)
    assert (statement.sql, statement.sql_mode, statement.server_charset) == (SQL, 0, "koi8r")
    assert "s3cret" not in repr(statement)


def test_an_event_cut_before_its_text_is_unreadable(event):
    for end in range(event.index(b"CREATE")):
        with pytest.raises(UnreadableEventError):
            parse_statement(event, end, POSITION)


def test_a_damaged_event_raises_nothing_else(event):
    random, scope = Random(1), Scope([TablePattern("*", "*")], ignores_case=False)
    parser, unreadable = Parser(scope, Dialect()), 0
    for _ in range(1500):
        damaged = bytearray(event[: random.choice((len(event), random.randrange(20, len(event))))])
        damaged[random.randrange(len(damaged))] = random.choice((random.randrange(256), *b"(),'`"))
        try:
            statement = parse_statement(bytes(damaged), len(damaged), POSITION)
        except UnreadableEventError:
            unreadable += 1
        else:
            apply_statement(SchemaState(scope), statement, parser.parse(statement))
    assert 0 < unreadable < 1500
