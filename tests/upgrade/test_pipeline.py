"""A release's queued messages, dead letters and filled targets go on under today's code."""

from contextlib import closing
from datetime import date
from decimal import Decimal

import pytest

from tests.canal.client import Client, ids
from tests.support.waiting import wait_for_value, wait_until
from tests.upgrade.library import Library


@pytest.fixture
def library(project, mysql, database, broker, redis_server, opensearch, cleanup):
    return Library(project, mysql, database, redis_server, opensearch, cleanup)


def fine(key, amount):
    return {"id": key, "amount": Decimal(amount), "due": date(2027, 2, 1)}


def leave_filled_targets_and_dead_letters(library, project, broker):
    library.execute("""
        INSERT INTO author VALUES (1, 'Austen'), (2, 'Bell'), (3, '鲁迅');
        INSERT INTO book VALUES (1, 'Emma', 1, '1815'), (2, 'Jane Eyre', 2, '1847'), (3, '呐喊', 3, '1923'),
                                (4, 'Sanditon', 1, '1817'), (5, 'Lady Susan', 1, '1871')
    """)
    closed = project.write("till-is-closed", "")
    daemon = project.start()
    broker.wait_until_consumed()
    library.execute("""
        INSERT INTO book VALUES (6, 'The Watsons', 1, 'unknown');
        INSERT INTO notice VALUES (1, 'Closed on Monday');
        INSERT INTO fine VALUES (1, 1.00, '2027-02-01'), (2, 2.00, '2027-02-01')
    """)
    wait_for_value(lambda: broker.depth(f"cdc.{project.name}.dead"), 3)
    wait_until(lambda: all(6 in library.entries()[target] for target in ("redis", "folder")))
    wait_until(lambda: library.documents("notice"))
    assert daemon.stop() == 0
    closed.unlink()


def leave_queued_messages(library, project, mysql):
    daemon = project.start("--only", "capture")
    library.execute("""
        UPDATE book SET title = 'Persuasion' WHERE id = 1;
        DELETE FROM book WHERE id = 4;
        INSERT INTO book VALUES (7, '彷徨', 3, '1926');
        UPDATE author SET name = 'Brontë' WHERE id = 2;
        TRUNCATE notice;
        INSERT INTO fine VALUES (3, 0.50, '2027-02-01');
        UPDATE fine SET amount = 0.75 WHERE id = 3;
        DELETE FROM fine WHERE id = 3;
        INSERT INTO loan VALUES (1), (2);
        INSERT INTO loan VALUES (3)
    """)
    # So that today's capture sends none of it again.
    wait_for_value(lambda: project.cdc("position").stdout.strip(), mysql.position())
    assert daemon.stop() == 0


def test_a_whole_pipeline_goes_on_with_no_manual_step(release, library, project, mysql, broker):
    with release.installed_in(project):
        leave_filled_targets_and_dead_letters(library, project, broker)
        leave_queued_messages(library, project, mysql)
        letters = library.dead_letters()
    assert sorted(letter["source"] for letter in letters) == ["billing", "billing", "index"]
    assert list(library.documents("notice")) == [1]
    library.execute_unlogged("UPDATE book SET title = 'Backfilled' WHERE id = 5")
    library.execute("INSERT INTO loan VALUES (4); INSERT INTO book VALUES (8, 'Villette', 2, '1853')")

    daemon = project.start()
    with closing(Client()) as client:
        client.join(library.canal_port)
        assert ids(client.take(4)) == [1, 2, 3, 4]
    broker.wait_until_consumed()
    assert project.cdc("wait").returncode == 0
    assert library.documents("notice") == {}  # by the repair that TRUNCATE asked for
    changes = [
        ("insert", None, fine(3, "0.50")),
        ("update", fine(3, "0.50"), fine(3, "0.75")),
        ("delete", fine(3, "0.75"), None),
    ]
    assert library.bills() == list(map(repr, changes))
    expected = {target: library.books() for target in ("redis", "index", "folder")}
    refused = expected["index"].pop(6)
    wait_for_value(library.entries, expected)

    listed = {each["id"]: each for each in library.dead_letters()}
    assert [{field: listed[old["id"]][field] for field in old} for old in letters] == letters
    library.execute_unlogged("UPDATE book SET year = '1805' WHERE id = 6")
    first_fine = next(letter["id"] for letter in letters if letter["source"] == "billing")
    assert project.cdc("dead", "drop", first_fine).stdout.endswith("Dropped 1.\n")
    assert project.cdc("dead", "retry").stdout == "Retried 3.\n"  # the backfill met the sixth book too
    wait_for_value(library.bills, list(map(repr, [*changes, ("insert", None, fine(2, "2.00"))])))
    expected["index"][6] = refused
    wait_for_value(library.entries, expected)
    assert library.dead_letters() == []

    # What the upgrade had to backfill, the next start does not.
    assert daemon.stop() == 0
    library.execute_unlogged("UPDATE book SET title = 'Backfilled again' WHERE id = 5")
    project.start()
    assert project.cdc("wait").returncode == 0
    assert library.entries() == expected
