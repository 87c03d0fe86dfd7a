"""The port as Canal's own client sees it."""

from contextlib import closing

import pytest

from cdc.sandbox import free_port
from tests.canal.client import ClientError
from tests.canal.real import CLIENT_VERSIONS, JavaClient


def names(entries):
    rows = [row for entry in entries for row in entry["storeValue"].get("rowDatas", ())]
    return [row["afterColumns"][0]["value"] for row in rows]


@pytest.mark.parametrize("version", CLIENT_VERSIONS)
def test_the_client_loses_nothing_across_restarts(project, mysql, database, broker, cleanup, version):
    def insert(name):
        mysql.execute(f"INSERT INTO {database}.t VALUES (%s)", [name])

    def take_up_to(name):
        return names(client.take_until(lambda entries: name in names(entries)))

    port = free_port()
    mysql.execute(f"CREATE TABLE {database}.t (name VARCHAR(9) PRIMARY KEY)")
    project.listeners(f"""
        [canal.example]
        table = "{database}.*"
        listen = "127.0.0.1:{port}"
        user = "canal"
        password = "secret"
    """)
    capture, server = project.start("--only", "capture"), project.start("--only", "example")
    client = cleanup.enter_context(closing(JavaClient(version)))
    with pytest.raises(ClientError, match="password is wrong"):
        client.join(port, user="canal", password="guess")
    client.join(port, r".*\..*", "canal", "secret")

    insert("华为")
    first = client.get()["entries"]
    assert [each["entryType"] for each in first] == ["TRANSACTIONBEGIN", "ROWDATA", "TRANSACTIONEND"]
    assert first[1]["header"]["eventType"] == first[1]["storeValue"]["eventType"] == "INSERT"
    client.call("rollback")
    assert take_up_to("华为") == ["华为"]

    # The connection outlives capture.
    assert capture.stop() == 0
    insert("second")
    project.start("--only", "capture")
    assert take_up_to("second") == ["second"]

    # It does not outlive the port, and what it had not acknowledged comes again.
    insert("third")
    assert names(client.get()["entries"]) == ["third"]
    server.kill()
    with pytest.raises(ClientError, match="CanalClientException"):
        client.get()
    insert("fourth")
    project.start("--only", "example")
    client.join(port, "", "canal", "secret")
    # The last acknowledgement may not have reached the broker.
    assert take_up_to("fourth") in (["third", "fourth"], ["second", "third", "fourth"])
