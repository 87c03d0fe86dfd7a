"""A message that the port cannot read holds up no other, and is not quoted in the log."""

from contextlib import closing

import msgspec

from cdc.sandbox import free_port
from tests.apply.dead import take_dead_letters
from tests.canal.client import Client, ids


def test_it_is_dead_lettered_whatever_the_error(project, mysql, database, broker):
    mysql.execute(f"CREATE TABLE {database}.t (id INT PRIMARY KEY)")
    port = free_port()
    project.listeners(f'[canal.example]\ntable = "{database}.t"\nlisten = "127.0.0.1:{port}"')
    daemon = project.start()
    queue = f"cdc.{project.name}.example"
    mysql.execute(f"INSERT INTO {database}.t VALUES (1)")
    event = msgspec.msgpack.decode(broker.take(queue)[0].body)
    broker.publish(queue, msgspec.msgpack.encode(event | {"type": "secret"}))
    mysql.execute(f"INSERT INTO {database}.t VALUES (2)")
    with closing(Client()) as client:
        client.join(port)
        assert ids(client.take(1)) == [2]
    [reason] = take_dead_letters(project, broker, 1).values()
    assert "secret" in reason
    assert "not an event that the port can read: KeyError" in daemon.log and "secret" not in daemon.log
