"""Random tables, rows, DDL and restarts. The emitted changes must rebuild what SELECT gave at each step.

PROPERTY_STEPS=2000 PROPERTY_SEED=7 PROPERTY_SERVER=mysql-5.7 pytest tests/schema/test_property.py -s
"""

import base64
import os
import re
from collections import Counter, deque
from contextlib import closing
from itertools import count
from random import Random

import pymysql
import pytest

from cdc.binlog.rows import select_expression, selected_value
from cdc.mysql.position import Position
from cdc.sandbox.mysql import FLAVORS
from cdc.schema.catalog import read_schema
from tests.binlog.random_values import RandomValues
from tests.binlog.session import SqlSession
from tests.schema.support import source_of
from tests.support.waiting import wait_until

STEPS = int(os.environ.get("PROPERTY_STEPS", "60"))
SEED = int(os.environ.get("PROPERTY_SEED", "1"))
SERVERS = os.environ.get("PROPERTY_SERVER", " ".join(FLAVORS)).split()
TABLES = ("t0", "t1", "表2")
MOST_ROWS = 8
CHARSETS = ("utf8mb4", "utf8", "gbk", "latin1")
LAST_ID = 10**9
# Definitions whose outcome is not what they seem to say, each with a literal.
ODD_COLUMNS = {
    "DECIMAL(12.2)": "12.5",
    "CHAR(3.9)": "'café'",
    "FLOAT(25.5)": "0.1",
    "TEXT(0)": "'café'",
    "TEXT": "'café'",
    "BIGINT UNSIGNED": "77",  # as a generated key is
    r"ENUM('off', 'on\0x') CHARSET utf8": "2",
    r"SET(x'41', 0xe9, b'1000011', '\a\Z') CHARSET latin1": "15",
}
ODD_MARIADB_COLUMNS = {
    "BLOB COLLATE latin1_bin": "'café'",
    "oracle_schema.DATE": "'2027-01-02 03:04:05'",
    "BIT(0)": "1",
    "INT DEFAULT CASE WHEN 1 THEN 2 END": "3",
}
PERIOD = ("s TIMESTAMP(6) AS ROW START INVISIBLE", "e TIMESTAMP(6) AS ROW END INVISIBLE")


class Workload:
    """Each table has `id` and `touches`, which may move, and random columns with their literals."""

    def __init__(self, random, session, source):
        self.random, self.session, self.source = random, session, source
        self.values = RandomValues(random, session)
        self.numbers = count(1)
        self.literals = {}
        self.steps = []  # of each: its end, its table, whether it is DDL, the rows after it, its SQL
        self.counts = Counter()
        self.is_daemon_down = False
        self.mariadb, self.mysql_5 = session.mariadb, session.server.flavor == "mysql-5.7"
        self.odd_columns = ODD_COLUMNS | (ODD_MARIADB_COLUMNS if self.mariadb else {})
        if self.mariadb:
            session.run("SET system_versioning_alter_history = KEEP")

    def schema(self, table):
        return read_schema(self.source.database, self.session.database, table)

    def run(self, table, sql, is_ddl=False):
        self.session.run(sql)
        columns = self.schema(table).columns
        rows = [
            {c.name: as_json(selected_value(c, value)) for c, value in zip(columns, row, strict=True)}
            for row in self.session.run(f"SELECT {', '.join(map(select_expression, columns))} FROM {table}")
        ]
        self.steps.append((self.source.end(), table, is_ddl, {row["id"]: row for row in rows}, sql))

    def new_column(self, literals, name=None):
        name = name or f"{self.random.choice(('c', 'C_', '列'))}{next(self.numbers)}"
        definition, literals[name] = self.values.column()
        if self.random.random() < 0.3:
            definition, literal = self.random.choice(list(self.odd_columns.items()))
            literals[name] = lambda: literal
        if self.random.random() < 0.3 and definition.startswith(("CHAR", "VARCHAR", "TEXT", "TINYTEXT")):
            definition = definition.partition(" CHARSET")[0]
        return f"`{name}` {definition} NULL"

    def default_charset(self):
        inherited = ("CHARSET DEFAULT", "COLLATE = DEFAULT") * 2 if self.mariadb or self.mysql_5 else ()
        return self.random.choice((*(f"CHARSET {name}" for name in CHARSETS), *inherited))

    def create(self, table):
        literals = self.literals[table] = {}
        columns = ["id INT PRIMARY KEY", "touches INT DEFAULT 0"]
        columns += [self.new_column(literals) for _ in range(self.random.randint(1, 6))]
        options = [self.random.choice(("", self.default_charset()))]
        if (self.mariadb or self.mysql_5) and self.random.random() < 0.3:
            options.append("COLLATE DEFAULT")
        sql = "{}"
        # Half the tables get columns that the server keeps.
        if self.random.random() < 0.5 and not self.mysql_5:
            if not self.mariadb:
                columns[0] = "id INT NOT NULL"
                setting = "SET sql_generate_invisible_primary_key"
                sql = f"{setting} = ON; {{}}; {setting} = OFF"
            elif self.random.random() < 0.5:
                columns[1] += " WITH SYSTEM VERSIONING"
            else:
                columns += [*PERIOD, "PERIOD FOR SYSTEM_TIME (s, e)"]
                options.append("WITH SYSTEM VERSIONING")
        self.random.shuffle(columns)
        return sql.format(f"CREATE TABLE {table} ({', '.join(columns)}) {' '.join(options)}")

    def write(self, table):
        ids = [row[0] for row in self.session.run(f"SELECT id FROM {table}")]
        assignments = "".join(
            f", `{name}` = {literal() if self.random.random() < 0.9 else 'NULL'}"
            for name, literal in self.literals[table].items()
        )
        chance = self.random.random()
        if len(ids) < MOST_ROWS and (not ids or chance < 0.5):
            self.run(table, f"INSERT INTO {table} SET id = {next(self.numbers)}{assignments}")
        elif chance < 0.85:
            key = self.random.choice(("id", next(self.numbers)))
            self.run(
                table, f"UPDATE {table} SET id = {key}{assignments} WHERE id = {self.random.choice(ids)}"
            )
        else:
            self.run(table, f"DELETE FROM {table} WHERE id = {self.random.choice(ids)}")

    def odd_clause(self, schema, literals, place):
        """One that acts on another, or on the columns that the server keeps."""
        names = [column.name for column in schema.columns]
        if "my_row_id" in names and self.random.random() < 0.3:
            return f"ALTER my_row_id SET {self.random.choice(('VISIBLE', 'INVISIBLE', 'INVISIBLE'))}"
        if not self.mariadb:
            return f"ADD {self.new_column(literals)} FIRST"
        name, chance = f"c{next(self.numbers)}", self.random.random()
        if chance < 0.25:
            return f"ADD {name} INT FIRST, MODIFY {self.new_column(literals, name)} {place}"
        if chance < 0.5:
            added = f"ADD IF NOT EXISTS {self.new_column(literals, name)} {place}"
            return f"DROP IF EXISTS {name}, {added}, ADD IF NOT EXISTS {name} INT FIRST"
        if chance < 0.6:
            return f"MODIFY IF EXISTS {name} INT, ADD IF NOT EXISTS {name} INT FIRST"
        if "e" in names:
            return "DROP s, DROP e"
        return f"{'DROP' if schema.row_end else 'ADD'} SYSTEM VERSIONING"

    def clauses(self, schema, literals):
        untouched = list(literals)
        self.random.shuffle(untouched)
        for _ in range(self.random.randint(1, 4)):
            place = self.random.choice(("", "FIRST", "AFTER id", "AFTER touches"))
            kinds = ["add", "odd"] * (len(literals) < 10) * 2 + ["move", "charset", "index"]
            kind = self.random.choice(kinds + ["drop", "modify", "change", "rename"] * bool(untouched))
            if kind == "add":
                yield f"ADD {self.new_column(literals)} {place}"
            elif kind == "odd":
                yield self.odd_clause(schema, literals, place)
            elif kind == "move":
                yield f"MODIFY touches {self.random.choice(('INT', 'BIGINT UNSIGNED'))} DEFAULT 0 {place}"
            elif kind == "charset":
                yield f"DEFAULT {self.default_charset()}"
            elif kind == "index":
                yield "ALTER touches SET DEFAULT 0, FORCE"
            else:
                name = untouched.pop()
                literal = literals.pop(name)
                if kind == "rename" and not self.mysql_5:
                    literals[new_name := f"r{next(self.numbers)}"] = literal
                    yield f"RENAME COLUMN `{name}` TO {new_name}"
                elif kind == "modify":
                    yield f"MODIFY {self.new_column(literals, name)} {place}"
                elif kind == "change":
                    yield f"CHANGE `{name}` {self.new_column(literals)} {place}"
                else:
                    yield f"DROP `{name}`"

    def migrate(self, table):
        kind = self.random.choices(("alter", "swap", "remake"), (6, 2, 1))[0]
        schema = self.schema(table)
        if kind == "remake":
            self.run(table, f"DELETE FROM {table}" if schema.row_end else f"TRUNCATE {table}")
            self.run(table, f"DROP TABLE {table}; {self.create(table)}", is_ddl=True)
        else:
            literals = dict(self.literals[table])
            clauses = ", ".join(self.clauses(schema, literals))
            # CONVERT TO garbles labels on the server.
            has_labels = any(column.labels for column in schema.columns) or re.search(
                r"(ENUM|SET)\(", clauses
            )
            if self.random.random() < 0.4 and not has_labels:
                clauses += f", CONVERT TO CHARSET {self.random.choice((*CHARSETS, 'DEFAULT'))}"
            sql = f"ALTER TABLE {table} {clauses}"
            if kind == "swap":
                sql = (
                    f"DROP TABLE IF EXISTS shadow; CREATE TABLE shadow LIKE {table};"
                    f"INSERT INTO shadow SELECT * FROM {table}; ALTER TABLE shadow {clauses};"
                    f"RENAME TABLE {table} TO old, shadow TO {table}; DROP TABLE old"
                )
            try:
                self.run(table, sql, is_ddl=True)
            except pymysql.DatabaseError:  # such as values that the new type cannot take
                self.counts["DDL refused by the server"] += 1
                return
            self.literals[table] = literals
        self.counts[f"DDL: {kind}"] += 1
        self.counts["DDL while down"] += self.is_daemon_down
        # DDL changes values without logging them, so each row is sent again.
        self.run(table, f"UPDATE {table} SET touches = touches + 1")


def as_json(value):
    return base64.b64encode(value).decode() if isinstance(value, bytes) else value


def assert_changes_rebuild_each_step(changes, steps):
    pending = deque(changes)
    copies, selected = {table: {} for table in TABLES}, {table: {} for table in TABLES}
    for end, table, is_ddl, rows, sql in steps:
        while pending and Position.parse(pending[0]["position"]) < end:
            change = pending.popleft()
            assert change["table"] == table, sql
            if change["op"] == "truncate":
                copies[table].clear()
            if before := change["before"]:
                assert list(before.items()) == list(selected[table][before["id"]].items()), sql
                del copies[table][before["id"]]
            if after := change["after"]:
                copies[table][after["id"]] = after
        assert is_ddl or copies[table] == rows, sql
        selected[table] = rows
    assert not pending


@pytest.mark.timeout(300 + STEPS)
@pytest.mark.parametrize("flavor", SERVERS)
def test_emitted_changes_rebuild_the_tables(project, broker, mysql_flavor, cleanup, flavor):
    random, server = Random(f"{SEED} {flavor}"), mysql_flavor(flavor)
    session = cleanup.enter_context(closing(SqlSession(server)))
    source = cleanup.enter_context(source_of(server))
    workload = Workload(random, session, source)
    for table in TABLES:
        session.run(workload.create(table))
    project.use(mysql=server)
    names = ", ".join(f'"{session.database}.{table}"' for table in TABLES)
    project.listeners(f'[listener.all]\ntable = [{names}]\nqueue = "changes"\nformat = "json"')
    start, daemon = source.end(), project.start()

    for step in range(1, STEPS + 1):
        table = random.choice(TABLES)
        migrates = random.random() < (0.6 if workload.is_daemon_down else 0.25)
        (workload.migrate if migrates else workload.write)(table)
        if flavor != "mysql-5.7" and random.random() < 0.03:
            session.set_global("binlog_row_metadata", random.choice(("DEFAULT", "MINIMAL", "FULL")))
        if random.random() < 0.01:
            session.run("FLUSH BINARY LOGS")
        if step % 30 == 15:
            assert daemon.is_running(), daemon.log
            how = random.choice(("kill -9", "kill -9", "SIGTERM"))
            daemon.kill() if how == "kill -9" else daemon.stop()
            workload.counts[how] += 1
            workload.is_daemon_down = True
        elif step % 30 == 25:
            daemon, workload.is_daemon_down = project.start(), False
    if not daemon.is_running():
        daemon = project.start()
    workload.run("t0", f"INSERT INTO t0 SET id = {LAST_ID}")

    changes = {}

    def last_change_has_come():
        for message in broker.drain("changes"):
            change = message.json
            workload.counts["repeats"] += change["id"] in changes
            if changes.setdefault(change["id"], change) != change:
                pytest.fail(f"{change['id']} came again with other values")
        return any((change["after"] or {}).get("id") == LAST_ID for change in changes.values())

    wait_until(lambda: not daemon.is_running() or last_change_has_come())
    assert daemon.is_running(), daemon.log
    assert_changes_rebuild_each_step(changes.values(), workload.steps)
    # The catalog would hide a fault in following the DDL.
    assert not [line for each in project.daemons for line in each.log.splitlines() if "catalog" in line]
    assert project.tail(start) == list(changes.values())
    print(flavor, {"seed": SEED, "steps": STEPS, "changes": len(changes), **workload.counts})
