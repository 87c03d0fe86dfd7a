"""A column that is withheld reaches no part of any message, and a misspelt list starts nothing."""

import pytest

from cdc.binlog.table_schema import Column, TableSchema
from cdc.config.declarations import ListenerSpec, Origin
from cdc.listeners.binding import Binding

FORMATS = ("json", "canal", "maxwell", "debezium")


@pytest.fixture
def users(mysql, database):
    mysql.execute(f"""
        CREATE TABLE {database}.user (token VARCHAR(20) PRIMARY KEY, name TEXT, Password TEXT);
        CREATE TABLE {database}.other (name TEXT)
    """)
    return f"{database}.user"


def test_withheld_columns_reach_no_message(project, mysql, database, users, broker):
    denied = f'table = "{database}.*"\nexclude_columns = ["{users}.password", "{users}.token"]'
    for name in FORMATS:
        project.listeners(f'[listener.{name}]\n{denied}\nqueue = "{name}"\nformat = "{name}"', name)
    project.listeners(f"""
        [listener.allowed]
        table = "{users}"
        columns = "name"
        changed = "password"
        queue = "allowed"
        partitions = 1
        format = "json"

        [listener.everything]
        table = "{users}"
        where = {{ name = "ann" }}
        queue = "everything"
        format = "json"
    """)
    project.configure(rabbitmq={"max_message_size": 4096})
    daemon = project.start()
    mysql.execute(f"""
        INSERT INTO {users} VALUES ('secret-1', 'ann', 'secret-2');
        UPDATE {users} SET token = 'secret-3', password = 'secret-4';
        ALTER TABLE {users} MODIFY password VARCHAR(99) DEFAULT 'secret-5';
        INSERT INTO {users} VALUES ('secret-6', REPEAT('x', 5000), 'secret-7');
        INSERT INTO {database}.other VALUES ('last')
    """)
    queues = {**dict.fromkeys(FORMATS, 3), "allowed.0": 2, f"cdc.{project.name}.dead": 5}
    received = {queue: broker.take(queue, count) for queue, count in queues.items()}
    for queue, messages in received.items():
        wire = repr([(message.body, vars(message.properties)) for message in messages]).lower()
        assert [word for word in ("secret", "password", "token") if word in wire] == [], queue
    assert all(b"ann" in received[name][0].body and b"last" in received[name][2].body for name in FORMATS)
    assert received["allowed.0"][1].json["after"] == {"name": "ann"}
    assert broker.take("everything")[0].json["after"]["Password"] == "secret-2"

    mysql.execute(f"""
        ALTER TABLE {users} RENAME COLUMN password TO hash;
        INSERT INTO {users} VALUES ('secret-8', 'bob', 'secret-9')
    """)
    assert daemon.wait() == 78
    assert "uses the column `password`" in daemon.log
    assert [broker.depth(name) for name in FORMATS] == [0, 0, 0, 0]


@pytest.mark.parametrize(
    ("listed", "problem"),
    [("{db}.user.pasword", "does not have"), ("{db}.usr.password", "there is no such table")],
)
def test_a_misspelt_list_is_refused(project, mysql, database, users, broker, listed, problem):
    project.listeners(f"""
        [listener.users]
        table = "{database}.*"
        exclude_columns = "{listed.format(db=database)}"
        queue = "users"
        format = "json"
        optional = true
    """)
    result = project.cdc("run")
    assert (result.returncode, problem in result.stderr) == (78, True), result.stderr


def test_a_withheld_column_is_not_asked_of_the_decoder(tmp_path):
    origin = Origin("shop", "listener", "users", tmp_path)
    listener = ListenerSpec(origin=origin, table="a.b", queue="q", format="json", exclude_columns="photo")
    schema = TableSchema("a", "b", (Column("id", "int"), Column("photo", "blob")))
    assert Binding(listener, schema).wanted == {"id"}
