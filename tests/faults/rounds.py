"""Rounds of write, wait, read, and the judge of what each read may show.

A writer has items and shelves of its own, and writes nothing more until its round ends, so its entries
must equal MySQL exactly. The stream never waits, so each fault meets work in flight. Its ids are used
once, and so a later change cannot mend one that was lost.
"""

import time
from contextlib import suppress
from typing import NamedTuple

import httpx
import pymysql
import redis
from pymysql.constants import CLIENT

SCHEMA = """
CREATE TABLE shelf (id INT PRIMARY KEY, label INT);
CREATE TABLE item (id INT PRIMARY KEY, shelf_id INT, version INT, KEY (shelf_id));
CREATE TABLE journal (n INT PRIMARY KEY);
INSERT INTO shelf VALUES (0, 0)
"""
ENTRY = "SELECT {columns} FROM {database}.item i JOIN {database}.shelf s ON s.id = i.shelf_id"
ITEMS_EACH, STREAM_START, STREAM_ROWS = 8, 1_000_000, 40
STREAM_ENTRY = {"version": 0, "label": 0}


def connect(mysql, database):
    return mysql.connect(database=database, ssl_disabled=True, client_flag=CLIENT.MULTI_STATEMENTS)


def execute(connection, sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        rows = cursor.fetchall()
        while cursor.nextset():
            rows = cursor.fetchall()
        return rows


def entries_sql(database, where="TRUE"):
    return f"{ENTRY.format(columns='i.id, version, label', database=database)} WHERE {where}"


def as_entries(rows):
    return {id: {"version": version, "label": label} for id, version, label in rows}


def differences(expected, found):
    """By id, what MySQL has and what the target has."""
    return {
        id: (expected.get(id), found.get(id))
        for id in sorted(expected.keys() | found.keys())
        if expected.get(id) != found.get(id)
    }


def stream_differences(found, committed, begun):
    """Steps up to `committed` must show, and those up to `begun` may."""
    wrong, read = {}, {id - STREAM_START for id in found if STREAM_START < id <= STREAM_START + committed}
    for step in sorted(read.union(range(max(committed - STREAM_ROWS, 0) + 1, committed + 1))):
        entry = found.get(STREAM_START + step)
        if step + STREAM_ROWS <= committed:
            allowed = [None]
        else:
            allowed = [STREAM_ENTRY, None] if step + STREAM_ROWS <= begun else [STREAM_ENTRY]
        if entry not in allowed:
            wrong[STREAM_START + step] = allowed[0], entry
    return wrong


class Stream:
    """Each step adds an item and a line of the journal, and deletes the item of `STREAM_ROWS` steps ago."""

    def __init__(self, mysql, database):
        self.begun = self.committed = 0
        self._mysql, self._database = mysql, database

    def run(self, done):
        while not done.wait(0.05):
            with suppress(pymysql.OperationalError), connect(self._mysql, self._database) as connection:
                while not done.wait(0.06):
                    # A step that a crash has left in doubt is simply made again.
                    self.begun = step = self.committed + 1
                    execute(
                        connection,
                        f"""BEGIN; INSERT IGNORE INTO item VALUES ({STREAM_START + step}, 0, 0);
                        DELETE FROM item WHERE id = {STREAM_START + step - STREAM_ROWS};
                        INSERT IGNORE INTO journal VALUES ({step}); COMMIT""",
                    )
                    self.committed = step


class Early(NamedTuple):
    view: str
    write: str
    asked: str
    at: str
    wrong: dict


class Writer:
    """`ask(view, choice)` makes one wait, and says who answered it if it succeeded."""

    def __init__(self, number, view, target, mysql, database, stream, ask, choice):
        self.view, self.rounds, self.retries, self.early = view, [], 0, []
        self.last_asked_at = float("-inf")  # when the wait of its latest round began
        self._target, self._mysql, self._database = target, mysql, database
        self._stream, self._ask, self._choice = stream, ask, choice
        self._items = range(100 * number, 100 * number + ITEMS_EACH)
        self._shelves = self._items[:2]
        self._connection = self._judged_era = None
        self._version, self._stream_from = 0, 1
        mysql.execute(
            f"USE {database}; INSERT INTO shelf VALUES ({self._items[0]}, 0), ({self._items[1]}, 0)"
        )

    def close(self):
        if self._connection:
            self._connection.close()
        self._connection = None

    def play_round(self, done):
        try:
            self._connection = self._connection or connect(self._mysql, self._database)
            write, sql = self._draw(self._own_entries())
            execute(self._connection, sql)
            expected = self._own_entries()
        except pymysql.OperationalError:
            self.close()
            done.wait(0.1)
            return
        while not (done.is_set() or self._wait_and_read(write, expected)):
            self.retries += 1
            done.wait(0.05)

    def _wait_and_read(self, write, expected):
        """Returns whether that made a round."""
        era, committed, asked_at = self._target.era(), self._stream.committed, time.monotonic()
        if not (asked := self._ask(self.view, self._choice)):
            return False
        ids = [*self._items, *range(STREAM_START + self._stream_from, STREAM_START + committed + 1)]
        try:
            # A restore can bring back any entry, however long ago its deletion was seen.
            found = self._target.read(self.view, ids if era == self._judged_era else None)
        except (redis.RedisError, httpx.HTTPError):
            if self._target.era() == era:
                raise
            return False
        if self._target.era() != era:
            return False
        wrong = differences(expected, {id: found[id] for id in self._items if id in found})
        if wrong := wrong | stream_differences(found, committed, self._stream.begun):
            self.early.append(Early(self.view, write, asked, time.strftime("%X", time.gmtime()), wrong))
        self._stream_from, self.last_asked_at = max(committed - STREAM_ROWS, 1), asked_at
        self._judged_era = era
        self.rounds.append((write, asked))
        return True

    def _own_entries(self):
        where = f"i.id BETWEEN {self._items[0]} AND {self._items[-1]}"
        return as_entries(execute(self._connection, entries_sql(self._database, where)))

    def _draw(self, present):
        """Each of them changes an entry."""
        self._version = version = self._version + 1
        item, shelf = self._choice.choice(self._items), self._choice.choice(self._shelves)
        if item not in present:
            return "insert", f"INSERT INTO item VALUES ({item}, {shelf}, {version})"
        update = f"UPDATE item SET version = {version}, shelf_id = {shelf} WHERE id = {item}"
        join = f"UPDATE shelf SET label = {version} WHERE id = (SELECT shelf_id FROM item WHERE id = {item})"
        writes = {
            "update": update,
            "join": join,
            "delete": f"DELETE FROM item WHERE id = {item}",
            "transaction": f"BEGIN; {join}; {update}; COMMIT",
        }
        return self._choice.choice(list(writes.items()))
