"""MySQL's binary JSON, whole and as partial updates."""

import json
import os
from random import Random

import pytest

from cdc.binlog.rows import DAMAGE
from cdc.binlog.rows.json.text import texts
from tests.binlog.random_values import RandomValues, damaged, quoted

WITH_BINARY_JSON = ["mysql-5.7", "mysql-8.0", "mysql-8.4", "mysql-9"]
PARTIAL = "SET binlog_row_value_options = PARTIAL_JSON"
PARTIAL_UPDATE = 39


def insert_and_compare(session, documents):
    session.run("CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, j JSON)")
    inserts = (
        f"INSERT INTO t (j) VALUES ({quoted(json.dumps(each, ensure_ascii=False))})" for each in documents
    )
    images = session.images(";".join(inserts))
    assert len(images) == len(documents)
    assert images == session.select("t")


@pytest.mark.parametrize("flavor", WITH_BINARY_JSON)
def test_documents_over_64_kb_and_at_the_greatest_depth_are_printed_as_select_does(session_on, flavor):
    numbers = [None, True, 0, -1, -32768, 65535, 2**31 - 1, -(2**31), 2**32 - 1, 2**63, -(2**63), 1.0, 0.5]
    deep = 0
    for level in range(99):
        deep = [deep] if level % 2 else {"k": deep}
    large_array = [*numbers, "é" * 40_000, {"small": numbers}]
    large_object = {f"key {number}": numbers[number % len(numbers)] for number in range(7000)}
    insert_and_compare(session_on(flavor), [large_array, large_object, {"%s": [large_array] * 2}, deep])


@pytest.mark.parametrize("flavor", ["mysql-5.7", "mysql-8.4"])
def test_lists_of_records_are_printed_as_select_does(session_on, flavor):
    session, random = session_on(flavor), Random(flavor)
    values = RandomValues(random, session)

    def records(count, key_sets, depth=0):
        def member(key):
            return records(1, [["x", "%y"]], 1)[0] if key == "inner" and not depth else values.document(2)

        return [{key: member(key) for key in random.choice(key_sets)} for _ in range(count)]

    alike = [["id", "name", "inner"]]
    documents = [records(count, alike) for count in (3, 4, 5, 40, 800)]
    documents += [[1, *records(5, alike), None, *records(2, alike)], dict(enumerate(records(9, alike)))]
    for others in (["id", "nama", "inner"], ["id", "name"], ["idn", "ame", "inner"], []):
        documents += [records(12, [*alike, others]), records(4, alike) + records(1, [others])]
    insert_and_compare(session, [*documents, [{}] * 9])


@pytest.mark.parametrize("flavor", WITH_BINARY_JSON)
def test_every_character_that_needs_an_escape_and_text_like_punctuation_stay_text(session_on, flavor):
    strings = [
        *map(chr, range(1, 128)),
        "ÿþ",
        '\\"',
        '", "',
        "1.0,",
        "\\u001f",
        "".join(map(chr, range(1, 128))) * 300,
    ]
    insert_and_compare(session_on(flavor), [*strings, {text[:99]: [text, 1.0] for text in strings}])


def test_a_damaged_document_never_shows_or_changes_the_others_of_its_batch(session_on):
    session, random = session_on(), Random(1)
    values = RandomValues(random, session)
    session.run("CREATE TABLE t (j JSON)")
    inserts = ";".join(f"INSERT INTO t VALUES (JSON_ARRAY({values.json_value()}, 'x'))" for _ in range(40))
    # A row is its NULL bitmap, the document's length and the document.
    documents = [event[31 + 5 :] for _, event in session.rows_events(inserts)]
    whole, refused = texts(documents, session.version), 0
    assert whole == [row["j"] for row in session.select("t", order="NULL")]
    for _ in range(400):
        place = random.randrange(1, len(documents) - 1)
        harmed = damaged(random, documents[place])
        try:
            before, text, after = texts([documents[place - 1], harmed, documents[place + 1]], session.version)
        except DAMAGE:
            refused += 1
        else:
            assert (before, after) == (whole[place - 1], whole[place + 1])
            assert text == texts([harmed, b"\x0c\x7f" + bytes(127), bytes([4, 0])], session.version)[0]
    assert 100 < refused < 400


def test_a_not_null_column_that_got_no_document_is_json_null(session_on):
    session = session_on()
    session.run("CREATE TABLE t (id INT, j JSON NOT NULL)")
    assert session.images("INSERT INTO t (id) VALUES (1)") == session.select("t") == [{"id": 1, "j": "null"}]


def random_path(random, document):
    """To a value that is there, or one step beyond it, in any of the ways that a path can be written."""
    path = "$"
    while document and isinstance(document, list | dict) and random.random() < 0.8:
        if isinstance(document, dict):
            key = random.choice(list(document))
            path, document = f"{path}.{json.dumps(key, ensure_ascii=False)}", document[key]
        else:
            index = random.randrange(len(document))
            leg = random.choice((index, f"last-{len(document) - 1 - index}"))
            path, document = f"{path}[{leg}]", document[index]
    beyond = [
        "",
        "",
        "",
        ".new",
        '."名"',
        '."a b"',
        "[0]",
        "[1]",
        "[99]",
        "[last]",
        "[last-1]",
        "[last-99]",
        "[0].z",
    ]
    return path + random.choice(beyond if path != "$" else beyond[3:])


@pytest.mark.parametrize("flavor", WITH_BINARY_JSON[1:])
def test_partial_updates_give_the_whole_document(session_on, flavor):
    session, random = session_on(flavor), Random(flavor)
    values = RandomValues(random, session)
    session.run(f"CREATE TABLE t (id INT PRIMARY KEY, n INT, a JSON, b JSON); {PARTIAL}")
    for _ in range(int(os.environ.get("ROWS_TABLES", 6))):
        documents = [
            {"pad": "x" * 999, "k": [values.document(), values.document(), {"n": 1}]} for _ in range(60)
        ]
        rows = ", ".join(f"({key}, 0, {quoted(json.dumps(each))}, a)" for key, each in enumerate(documents))
        session.run(f"DELETE FROM t; INSERT INTO t VALUES {rows}")

        def edited(column, document):
            for _ in range(random.randint(1, 3)):
                path = quoted("$.k" + random_path(random, document["k"])[1:])
                function = random.choice(("JSON_SET", "JSON_SET", "JSON_REPLACE", "JSON_REMOVE"))
                value = "" if function == "JSON_REMOVE" else f", {values.json_value()}"
                column = f"{function}({column}, {path}{value})"
            return column

        # The second time, documents have the gaps that updates in place leave.
        for _ in range(2):
            before = session.select("t")
            updates = (
                f"UPDATE t SET n = n + 1, a = {random.choice(('a', edited('a', each)))}, "
                f"b = {edited('b', each)} WHERE id = {key}"
                for key, each in enumerate(documents)
            )
            images = session.images(";".join(updates), unrolls=False)
            assert images[::2] == before
            assert images[1::2] == session.select("t")


def test_a_partial_update_is_logged_as_changes_and_reaches_tail_whole(session_on, new_project):
    session = session_on()
    session.run(f"""
        CREATE TABLE t (id INT PRIMARY KEY, j JSON); {PARTIAL};
        INSERT INTO t VALUES (1, JSON_OBJECT('pad', REPEAT('x', 500), 'a', 1, 'b', 2, 'c', 3))
    """)
    start = session.server.position()
    ((_, event),) = session.rows_events(
        "UPDATE t SET j = JSON_REMOVE(JSON_SET(j, '$.a', 7, '$.d', 8), '$.b')"
    )
    assert (event[4], event.count(b"x" * 500)) == (PARTIAL_UPDATE, 1)
    (change,) = new_project(mysql=session.server).tail(start, "--table", f"{session.database}.t")
    assert json.loads(change["after"]["j"]) == {"a": 7, "c": 3, "d": 8, "pad": "x" * 500}


def test_changes_to_a_document_that_the_before_image_lacks_leave_the_column_out(session_on):
    session = session_on()
    session.run(f"""
        CREATE TABLE t (id INT PRIMARY KEY, untouched JSON, patched JSON, replaced JSON);
        INSERT INTO t VALUES (1, '0', JSON_OBJECT('pad', REPEAT('x', 500), 'a', 1), '0');
        {PARTIAL}, binlog_row_image = MINIMAL
    """)
    update = "UPDATE t SET patched = JSON_SET(patched, '$.a', 2), replaced = '[3]'"
    assert session.images(update, unrolls=False) == [{"id": 1}, {"replaced": "[3]"}]


def test_partial_json_does_not_disturb_a_table_without_json(session_on):
    session = session_on()
    session.run(f"CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 1); {PARTIAL}")
    assert session.images("UPDATE t SET n = 2") == [{"id": 1, "n": 1}, {"id": 1, "n": 2}]
