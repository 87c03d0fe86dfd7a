"""Withheld columns stay out of `cdc tail`, and rows' values out of all that capture says of itself."""

import shutil

import pytest

from tests.support.waiting import wait_until

SECRET = "hunter2"


@pytest.fixture
def start(project, mysql, database):
    """The position before one row was put in each of three tables."""
    mysql.execute(f"""
        USE {database};
        CREATE TABLE user (id INT PRIMARY KEY, name TEXT, Password TEXT, phone TEXT);
        CREATE TABLE card (id INT PRIMARY KEY, number TEXT);
        CREATE TABLE open (id INT PRIMARY KEY, password TEXT)
    """)
    project.listeners(f"""
        [listener.users]
        table = "{database}.user"
        exclude_columns = "password"
        queue = "users"
        format = "json"

        [listener.cards]
        table = "{database}.card"
        columns = "id"
        queue = "cards"
        format = "maxwell"

        [listener.all]
        table = "{database}.*"
        queue = "all"
        format = "json"
    """)
    plugin = f"""
        from cdc import consumer

        @consumer(table="{database}.*", exclude_columns="{database}.user.phone")
        def audit(changes): ...
    """
    project.listeners(plugin, "audit.py")
    position = mysql.position()
    mysql.execute(f"""
        USE {database};
        INSERT INTO user VALUES (1, 'ann', '{SECRET}', '{SECRET}');
        INSERT INTO card VALUES (2, '{SECRET}');
        INSERT INTO open VALUES (3, 'shown')
    """)
    return position


def test_tail_leaves_out_what_any_listener_withholds(project, database, start):
    shown = [{"id": 1, "name": "ann"}, {"id": 2}, {"id": 3, "password": "shown"}]
    assert [change["after"] for change in project.tail(start)] == shown
    assert [change["after"] for change in project.tail(start, "--table", f"{database}.*")] == shown
    user, card, _ = (change["after"] for change in project.tail(start, "--show-withheld"))
    assert (user["Password"], user["phone"], card["number"]) == (SECRET,) * 3


def test_tail_leaves_out_a_withheld_key(project, database, start):
    keys = f'table = "{database}.open"\nexclude_columns = "id"\nqueue = "open"\nformat = "json"'
    project.listeners(f"[listener.open]\n{keys}", "open")
    [change] = project.tail(start, "--table", f"{database}.open")
    assert (change["key"], change["after"]) == (None, {"password": "shown"})


@pytest.mark.parametrize("fault", ["toml", "python", "folder", "column", "table"])
def test_tail_prints_nothing_if_it_cannot_tell_what_is_withheld(project, mysql, database, start, fault):
    if fault == "folder":
        shutil.rmtree(project.path / "listeners")
    elif fault in ("toml", "python"):
        project.listeners("not [ valid", "test.toml" if fault == "toml" else "audit.py")
    else:
        start = mysql.position()
        rename = "RENAME COLUMN password TO hash" if fault == "column" else "RENAME TO users"
        table = "user" if fault == "column" else "users"
        mysql.execute(f"USE {database}; ALTER TABLE user {rename}; UPDATE {table} SET name = 'bob'")
    arguments = ("--table", f"{database}.*")
    result = project.cdc("tail", "--from-position", start, "--no-follow", *arguments)
    assert (result.returncode, result.stdout) == (78, "")
    assert "--show-withheld" in result.stderr
    assert SECRET in str(project.tail(start, *arguments, "--show-withheld"))


def test_tail_needs_no_listeners_folder_unless_one_is_named(project, database, start):
    shutil.rmtree(project.path / "listeners")
    project.configure(listeners=None)
    assert len(project.tail(start, "--table", f"{database}.open")) == 1


def test_capture_quotes_no_value(project, mysql, database, broker):
    mysql.execute(f"""
        USE {database};
        CREATE TABLE t (id INT PRIMARY KEY, note LONGTEXT);
        CREATE TABLE computed LIKE t; INSERT INTO computed VALUES (1, '{SECRET}');
        ALTER TABLE computed ADD uuid BINARY(16) AS (UUID_TO_BIN(note))
    """)
    project.listeners(f'[listener.rows]\ntable = "{database}.*"\nqueue = "rows"\nformat = "json"')
    plugin = f"""
        from cdc import listener

        @listener(table="{database}.t", on="delete", queue="numbers")
        def numbers(change):
            return int(change.row["note"])
    """
    project.listeners(plugin, "numbers.py")
    project.configure(rabbitmq={"max_message_size": 4096}, log={"level": "debug"})
    daemon = project.start()
    sync = project.cdc("sync", "rows")
    assert "MySQL error 1411" in sync.stderr
    mysql.execute(f"""
        USE {database};
        INSERT INTO t VALUES (1, REPEAT('{SECRET}', 1000));
        SET binlog_format = STATEMENT; INSERT INTO t VALUES (2, '{SECRET}');
        SET binlog_format = ROW, binlog_row_image = MINIMAL; UPDATE t SET note = '{SECRET}!' WHERE id = 2
    """)
    daemon.wait_for_log('"gap": "row_image"')
    wait_until(lambda: "binlog_row_image" in daemon.get("/status.json").text)
    said = [sync.stderr, daemon.get("/status.json").text, daemon.get("/metrics").text]
    said.append(repr(broker.take(f"cdc.{project.name}.dead")[0].body))
    mysql.execute(f"DELETE FROM {database}.t WHERE id = 2")
    assert daemon.wait() == 78
    said += [daemon.log, *(file.read_text() for file in project.path.glob("state/*/*.json"))]
    assert [text for text in said if SECRET in text] == []
