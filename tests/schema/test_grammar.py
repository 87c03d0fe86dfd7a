"""Random DDL. After each statement that the server accepts, what we make of it must equal the catalog.

GRAMMAR_STEPS=5000 GRAMMAR_SEED=7 pytest tests/schema/test_grammar.py
"""

import os
from contextlib import closing, suppress
from random import Random

import pymysql
import pytest

from cdc.binlog.events import QUERY, TYPE_AT
from cdc.binlog.statement import parse_statement
from cdc.config.declarations import TablePattern
from cdc.sandbox.mysql import FLAVORS
from cdc.schema.apply_ddl import apply_statement
from cdc.schema.catalog import read_tables
from cdc.schema.operations import Dialect
from cdc.schema.schema_state import SchemaState, Scope
from cdc.schema.sql.parser import Parser
from cdc.schema.table import DatabaseFacts, Missing, Name
from tests.binlog.session import SqlSession, split_events
from tests.schema.random_ddl import RandomDdl
from tests.schema.support import assert_same_table, source_of

STEPS = int(os.environ.get("GRAMMAR_STEPS", "200"))
SEED = int(os.environ.get("GRAMMAR_SEED", "1"))


@pytest.mark.timeout(300 + STEPS)
@pytest.mark.parametrize("flavor", FLAVORS)
def test_tracked_tables_equal_the_catalog_after_random_ddl(mysql_flavor, cleanup, flavor):
    random, server = Random(f"{SEED} {flavor}"), mysql_flavor(flavor)
    session, ddl = cleanup.enter_context(closing(SqlSession(server))), RandomDdl(random, flavor)
    source = cleanup.enter_context(source_of(server))
    if session.mariadb:
        session.run("SET system_versioning_alter_history = KEEP")
    name, start = Name(session.database, "t"), source.end()
    state = SchemaState(Scope([TablePattern(*name)], ignores_case=False))
    state.put(Name(session.database), DatabaseFacts("utf8mb4"))
    parser = Parser(state.scope, Dialect.of(source))
    log = cleanup.enter_context((server.data_directory / start.file).open("rb"))
    log.seek(start.offset)

    accepted, is_spent = 0, False
    for _ in range(STEPS):
        with suppress(pymysql.DatabaseError):
            session.run(ddl.maybe(ddl.setting(), 0.05) or "DO 0")
        before = state.table(name)
        if before is Missing.ABSENT:
            sql = ddl.create("t")
        else:
            sql = "DROP TABLE t" if is_spent else ddl.alter("t", before.columns)
        try:
            session.run(sql)
        except pymysql.DatabaseError:
            continue
        accepted += 1
        events = [event for event in split_events(log.read()) if event[TYPE_AT] == QUERY]
        statements = [parse_statement(event, len(event) - 4, start) for event in events]
        for statement in statements:
            apply_statement(state, statement, parser.parse(statement))

        ours = state.table(name)
        shown = dict(read_tables(source.database, *name)).get("t", Missing.ABSENT)
        # In some modes, a definition that the server writes itself lacks the character set.
        is_incomplete = any(each.may_be_rewritten and each.sql_mode for each in statements)
        if shown is Missing.ABSENT or (is_incomplete and ours is Missing.UNKNOWN):
            assert isinstance(ours, Missing), sql
            state.put(name, shown)
            is_spent = True
            continue
        assert not isinstance(ours, Missing), (before, sql)
        assert ours.charset or is_incomplete, (before, sql)
        assert_same_table(ours.completed_by(shown), shown, (before, sql))
        state.put(name, ours.completed_by(shown))
        is_spent = ours.lacks_labels or shown.lacks_labels or random.random() < 0.1
    assert accepted > STEPS / 10
    print(flavor, {"statements": STEPS, "accepted": accepted})
