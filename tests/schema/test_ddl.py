"""Runs cases/*.sql on each server. After each statement, what we make of it must equal the catalog.

A case is a paragraph that opens with its title. It starts in an empty database `ddl`; `ddl*` is watched.

    -- on: mysql-9 mariadb-10.11     after the title: the servers that have this syntax
    -- client: gbk                   after the title: the connection's character set
    -- effects: t altered, * dropped after a statement: exactly its effects
    -- catalog                       after a statement: its text need not settle the schema
    -- undone                        after a statement: the columns before it follow from those after it
    -- fails                         after a statement: the server refuses it
"""

import re
from contextlib import nullcontext
from pathlib import Path

import pymysql
import pytest

from cdc.config.declarations import TablePattern
from cdc.sandbox.mysql import FLAVORS
from cdc.schema import catalog
from cdc.schema.apply_ddl import apply_statement, rewind
from cdc.schema.operations import Dialect
from cdc.schema.schema_state import SchemaState, Scope
from cdc.schema.sql.parser import Parser
from cdc.schema.table import DatabaseFacts, Missing, Name
from tests.schema.support import assert_same_table, source_of

SCOPE = Scope([TablePattern("ddl*", "*")], ignores_case=False)
NOTES = r"((?:-- \w+(?::.*)?\n)*)"
CLEAN_UP = "DROP DATABASE IF EXISTS ddl; DROP DATABASE IF EXISTS ddl_2; DROP DATABASE IF EXISTS elsewhere"


def notes_in(text):
    return {key: value.strip() for key, value in re.findall(r"-- (\w+):?(.*)", text)}


def cases():
    for path in sorted(Path(__file__).with_name("cases").glob("*.sql")):
        for paragraph in path.read_text(encoding="utf-8").strip().split("\n\n"):
            title, notes, body = re.match(rf"-- (.*)\n{NOTES}((?s:.*))", paragraph + "\n").groups()
            steps = [(sql, notes_in(after)) for sql, after in re.findall(rf"((?s:.*?));\n{NOTES}", body)]
            notes = notes_in(notes)
            for flavor in notes["on"].split() if "on" in notes else FLAVORS:
                yield pytest.param(flavor, notes.get("client", "utf8mb4"), steps, id=f"{flavor}-{title}")


def read_catalog(source):
    found = {}
    for database, charset in catalog.read_databases(source.database).items():
        if SCOPE.watches(database):
            found[Name(database)] = DatabaseFacts(charset)
            for table, definition in catalog.read_tables(source.database, database):
                found[Name(database, table)] = definition
    return found


def state_of(found, tracked=None):
    state = SchemaState(SCOPE)
    for name, value in found.items():
        state.put(name, value.completed_by(tracked.table(name)) if tracked and name.table else value)
    return state


def assert_agrees(state, found, sql, may_be_unknown):
    for name in {*map(Name._make, state.tables()), *found}:
        ours, theirs = state.table(name), found.get(name, Missing.ABSENT)
        if name.table is None:
            assert state.database(name.database).charset in (theirs.charset, None), sql
        elif isinstance(ours, Missing) or isinstance(theirs, Missing):
            assert ours == theirs or (may_be_unknown and ours is Missing.UNKNOWN), (name, sql)
        else:
            assert_same_table(ours.completed_by(theirs) if may_be_unknown else ours, theirs, sql)


@pytest.mark.parametrize(("flavor", "client", "steps"), list(cases()))
def test_tracked_tables_equal_the_catalog(mysql_flavor, cleanup, flavor, client, steps):
    server = mysql_flavor(flavor)
    source = cleanup.enter_context(source_of(server))
    server.execute(f"{CLEAN_UP}; CREATE DATABASE ddl CHARSET utf8mb4")
    cleanup.callback(server.execute, CLEAN_UP)
    cursor = cleanup.enter_context(server.connect(database="ddl", charset=client, ssl_disabled=True)).cursor()
    places, catalogs = [source.end()], [read_catalog(source)]
    for sql, notes in steps:
        with pytest.raises(pymysql.Error) if "fails" in notes else nullcontext():
            cursor.execute(sql)
        places.append(source.end())
        catalogs.append(read_catalog(source))

    parser = Parser(SCOPE, Dialect.of(source))
    tracked = SchemaState(SCOPE)
    logged = list(source.statements(places[0], places[-1]))
    for step, (sql, notes) in enumerate(steps):
        before, after = catalogs[step : step + 2]
        statements = [each for each in logged if places[step] <= each.position < places[step + 1]]

        # What the catalog does not show is carried on from the last step.
        state = tracked = state_of(before, tracked)
        effects = [
            effect for each in statements for effect in apply_statement(state, each, parser.parse(each))
        ]
        assert_agrees(state, after, sql, may_be_unknown="catalog" in notes)
        if "effects" in notes:
            assert ", ".join(f"{table or '*'} {kind}" for _, table, kind in effects) == notes["effects"], sql

        state = state_of(after)
        for operation in reversed([operation for each in statements for operation in parser.outline(each)]):
            rewind(state, operation)
        if "IF NOT EXISTS" in sql and sql.startswith("CREATE"):
            before = after  # what it made is left in place
        assert_agrees(state, before, f"undoing {sql}", may_be_unknown=True)
        if "undone" in notes:
            assert Missing.UNKNOWN not in map(state.table, before), sql
