"""A backlog is worked on table by table, and must still go out in the order of the log."""

import random

from tests.faults.numbers import Numbers, refusal
from tests.support.broker import texts
from tests.support.replication import GTID_OPTIONS

COUNTING = """
    from itertools import count
    from cdc import listener

    calls = count(1)

    @listener(table=["{0}.c", "{0}.d"], queue="calls")
    def counting(change):
        return f"{{next(calls)}} {{change.row['n']}}"
"""
PICKY = """
    import os
    from cdc import listener

    @listener(table="{0}", queue="picky")
    def picky(change):
        assert change.row["n"] != int(os.environ.get("REFUSED", 4))
"""


def test_several_tables_and_listeners_share_a_queue_in_commit_order(project, mysql, database, broker):
    for table in "abcd":
        mysql.execute(f"CREATE TABLE {database}.{table} (n INT PRIMARY KEY, odd INT)")
    for name, tables, odd in (("one", "ac", [0, 1]), ("even", "bd", [0]), ("odd", "bd", [1])):
        names = [f"{database}.{table}" for table in tables]
        project.listeners(
            f'[listener.{name}]\ntable = {names}\nwhere = {{ odd = {odd} }}\nqueue = "all"\nbody = "{{n}}"',
            name,
        )
    project.listeners(COUNTING.format(database), "counting.py")
    project.start().stop()
    written = list(enumerate(random.Random(3).choices("aaabbbcd", k=400)))
    mysql.execute(";".join(f"INSERT INTO {database}.{table} VALUES ({n}, {n % 2})" for n, table in written))
    project.start()
    assert texts(broker.take("all", 400)) == [str(n) for n in range(400)]
    called = [n for n, table in written if table in "cd"]
    assert texts(broker.take("calls", len(called))) == [f"{call} {n}" for call, n in enumerate(called, 1)]


def test_a_failure_within_a_backlog_stops_exactly_before_its_transaction(new_project, mysql_flavor, broker):
    mysql = mysql_flavor("mysql-8.4", *GTID_OPTIONS)
    numbers = Numbers(new_project(mysql=mysql, rabbitmq=broker), mysql, broker)
    numbers.project.listeners(PICKY.format(numbers.table), "picky.py")
    numbers.project.start().stop()
    numbers.write(3)
    failing = mysql.position()
    numbers.write(3)
    mysql.execute(f"FLUSH BINARY LOGS; ALTER TABLE {numbers.table} ADD extra INT FIRST")
    numbers.write(3)
    assert failing in refusal(numbers.project)
    assert (numbers.checkpoint(), broker.depth("numbers")) == (failing, 3)
    numbers.project.start(env={"REFUSED": "0"})
    numbers.assert_each_arrives_once()


def test_tables_with_the_same_columns_keep_their_own_names_and_listeners(project, mysql, database, broker):
    for table in "abc":
        mysql.execute(f"CREATE TABLE {database}.{table} (n INT PRIMARY KEY, x INT, y INT)")
    for table, keys in (("a", 'body = "{x}"'), ("b", 'body = "{y}"'), ("c", 'body = "c{x}"')):
        project.listeners(f'[listener.{table}]\ntable = "{database}.{table}"\nqueue = "all"\n{keys}', table)
    start = mysql.position()
    project.start()
    written = list(enumerate("abc" * 100))
    mysql.execute(";".join(f"INSERT INTO {database}.{table} VALUES ({n}, {n}, -{n})" for n, table in written))
    bodies = [{"a": f"{n}", "b": f"-{n}", "c": f"c{n}"}[table] for n, table in written]
    assert texts(broker.take("all", 300)) == bodies
    assert [(change["key"]["n"], change["table"]) for change in project.tail(start)] == written
