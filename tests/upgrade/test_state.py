"""Capture goes on from a release's checkpoint and schema history."""

import pytest

from tests.faults.numbers import STATE_GRANTS


@pytest.mark.parametrize("state_table", [None, "cdc.state"], ids=["folder", "table"])
def test_each_row_comes_once_with_the_columns_it_was_written_with(
    release, project, mysql, database, broker, state_table
):
    table = f"{database}.bird"
    # Unlogged, as if its log were purged: else cdc could work the columns out with no stored history.
    mysql.execute(f"SET sql_log_bin = 0; CREATE TABLE {table} (id INT PRIMARY KEY, name TEXT)")
    if state_table:
        mysql.execute(STATE_GRANTS)
        project.configure(state_table=state_table)
    project.listeners(f'[listener.birds]\ntable = "{table}"\nqueue = "birds"\nformat = "json"')

    with release.installed_in(project):
        daemon = project.start()
        mysql.execute(f"""
            INSERT INTO {table} VALUES (1, 'wren');
            ALTER TABLE {table} ADD ring ENUM('red', 'blue') AFTER id;
            INSERT INTO {table} VALUES (2, 'red', 'kite')
        """)
        received = broker.take("birds", 2)
        assert daemon.stop() == 0
    mysql.execute(f"""
        INSERT INTO {table} VALUES (3, 'blue', 'rook');
        ALTER TABLE {table} DROP ring, DROP name, ADD grams INT;
        INSERT INTO {table} VALUES (4, 40)
    """)

    daemon = project.start()
    received += broker.take("birds", 2)
    assert [message.json["after"] for message in received] == [
        {"id": 1, "name": "wren"},
        {"id": 2, "ring": "red", "name": "kite"},
        {"id": 3, "ring": "blue", "name": "rook"},
        {"id": 4, "grams": 40},
    ]
    assert daemon.get("/status.json").json()["errors"] == []
    assert daemon.stop() == 0
    assert broker.drain("birds") == []
