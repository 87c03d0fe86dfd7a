"""Each line of values.jsonl is a column, a literal, and the value that must reach the user."""

import json

from tests.binlog.session import value_cases


def comparable(case, value, session):
    # MariaDB's JSON is the text that was written, and the cases give MySQL's spelling of it.
    if session.mariadb and case["column"] == "JSON" and value is not None:
        return json.loads(value)
    return type(value), value


def test_every_case_is_right_through_tail_and_through_a_body(any_session, new_project, broker):
    session, flavor = any_session, any_session.server.flavor
    cases = value_cases(flavor)
    table = f"{session.database}.t"
    project = new_project(mysql=session.server, rabbitmq=broker)
    for number, name in enumerate(cases):
        project.listeners(
            f'[listener.l{number}]\ntable = "{table}"\nqueue = "q"\nbody = "{name}={{c{number}}}"', name
        )
    # `tail` learns the table from its DDL, and `run` from the catalog.
    start = session.server.position()
    columns = ", ".join(f"c{number} {case['column']}" for number, case in enumerate(cases.values()))
    session.run(f"CREATE TABLE t (id INT PRIMARY KEY, {columns})")
    daemon = project.start("--only", "capture")
    literals = ", ".join(case["literal"] for case in cases.values())
    session.run(f"INSERT INTO t VALUES (1, {literals})")
    expected = {name: comparable(case, case["expect"], session) for name, case in cases.items()}

    (change,) = project.tail(start, "--table", table)
    tailed = dict(zip(cases, list(change["after"].values())[1:], strict=True))
    assert {name: comparable(cases[name], value, session) for name, value in tailed.items()} == expected

    sent = {name for name, case in cases.items() if case["expect"] is not None}
    bodies = {}
    for message in broker.take("q", len(sent)):
        name, _, text = message.text.partition("=")
        value = text if isinstance(cases[name]["expect"], str) else json.loads(text)
        bodies[name] = comparable(cases[name], value, session)
    assert bodies == {name: expected[name] for name in sent}
    assert daemon.stop() == 0
    assert broker.depth("q") == 0
