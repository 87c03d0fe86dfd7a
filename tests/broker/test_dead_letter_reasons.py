"""A dead letter may hold a row. What is logged of it names a view's key, and no other value."""

import json
import socket
import threading

from tests.support.waiting import wait_for_value


def all_that_is_shown(project, daemon):
    shown = daemon.get("/status.json").text + daemon.get("/metrics").text
    daemon.stop()
    return shown + daemon.log + "".join(each.read_text() for each in project.path.glob("state/*/errors-*"))


def test_a_views_key_is_named(project, mysql, database, broker, opensearch):
    mysql.execute(f"CREATE TABLE {database}.t (id INT PRIMARY KEY, n TEXT)")
    project.listeners(f"""
        [view.numbers]
        table = "{database}.t"
        key = "id"
        index = "{database}"
        query = "SELECT n FROM {database}.t WHERE id = :id"
        mapping = {{ n = "integer" }}
    """)
    daemon = project.start()
    mysql.execute(f"INSERT INTO {database}.t VALUES (4711, 'no number')")
    daemon.wait_for_log("The first: key '4711': ", timeout=30)


def test_what_a_plugin_puts_in_its_text_is_in_the_letter_and_not_in_the_log(project, mysql, database, broker):
    mysql.execute(f"CREATE TABLE {database}.t (id INT PRIMARY KEY, phone TEXT)")
    project.listeners(
        f"""
        import asyncio
        from cdc import Reject, Retry, consumer

        busy = [True]

        @consumer(table="{database}.t", batch_size=1)
        def act(changes):
            row = changes[0].row
            if busy and busy.pop():
                raise Retry(f"no line to {{row['phone']}}")
            if row["id"] == 1:
                raise Reject(f"bad number {{row['phone']}}")
            raise asyncio.CancelledError(row["phone"])
        """,
        "plugin.py",
    )
    daemon = project.start()
    mysql.execute(f"INSERT INTO {database}.t VALUES (1, 'secret-1'), (2, 'secret-2')")
    change = dict.fromkeys(("id", "op", "database", "table", "position", "gtid"), "insert")
    change |= {"time": "secret-3", "key": {}, "before": None, "after": {}, "format": 1, "types": []}
    wait_for_value(lambda: daemon.log.count("Dead-lettered 1"), 2, timeout=30)
    broker.publish(f"cdc.{project.name}.act", json.dumps(change))
    daemon.wait_for_log("Dead-lettered 1", count=3)
    shown = all_that_is_shown(project, daemon)
    assert "no line to ..." in shown and "bad number ..." in shown and "CancelledError" in shown
    assert "secret" not in shown
    reasons = project.cdc("dead", "list").stdout
    assert "bad number secret-1" in reasons and "isoformat string: 'secret-3'" in reasons


def test_an_http_servers_own_words_are_not_logged(project, broker, cleanup):
    server = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))

    def answer():
        for reply in (b"secret-1", b"HTTP/1.1 503 secret-2", b"HTTP/1.1 422 secret-3"):
            with server.accept()[0] as client:
                client.recv(4096)
                client.sendall(reply + b"\r\nConnection: close\r\nContent-Length: 0\r\n\r\n")

    threading.Thread(target=answer, daemon=True).start()
    url = f"http://127.0.0.1:{server.getsockname()[1]}/{{id}}"
    project.listeners(f'[consumer.call]\nqueues = "q"\nurl = "{url}"')
    daemon = project.start("--only", "call")
    broker.publish("q", "1")
    daemon.wait_for_log("answered 422")
    assert "secret" not in all_that_is_shown(project, daemon)


def test_a_routing_key_that_a_plugin_made_is_not_logged(project, mysql, database, broker):
    mysql.execute(f"CREATE TABLE {database}.t (id INT PRIMARY KEY, phone TEXT)")
    project.listeners(
        f"""
        from cdc import Message, listener

        @listener(table="{database}.t", exchange="calls", exchange_type="topic")
        def calls(change):
            return Message("", routing_key=change.row["phone"])
        """,
        "plugin.py",
    )
    daemon = project.start()
    mysql.execute(f"INSERT INTO {database}.t VALUES (1, 'secret')")
    daemon.wait_for_log("has no queue for exchange `calls`")
    assert "secret" not in all_that_is_shown(project, daemon)
