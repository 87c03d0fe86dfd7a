"""Follows docs/replicas.md, for a pipeline that begins on the primary."""

import redis

from tests.docs.pages import blocks, commands
from tests.support.project import REPOSITORY
from tests.support.replication import GTID_OPTIONS, wait_for_replica
from tests.support.waiting import wait_for_value


def test_a_view_follows_the_primary_through_a_replica(new_mysql, new_replica, project, redis_server, cleanup):
    my_cnf, start, ask_for_gtids, wait = (text for _, text in blocks(REPOSITORY / "docs/replicas.md"))
    primary = new_mysql("mysql-8.4", *GTID_OPTIONS)
    replica = new_replica(primary, *(f"--{line.replace(' ', '')}" for line in my_cnf.splitlines()[1:]))
    replica.execute("SET GLOBAL super_read_only = ON")
    primary.execute("""
        CREATE DATABASE library; CREATE TABLE library.book (id INT PRIMARY KEY, title TEXT);
        INSERT INTO library.book VALUES (1, 'Emma')
    """)
    cache, key = cleanup.enter_context(redis.Redis.from_url(redis_server.url)), f"{project.name}:1"
    project.listeners(f"""
        [view.titles]
        redis = "{project.name}:{{id}}"
        shape = "value"
        query = "SELECT title FROM library.book WHERE id = :id"
    """)
    project.use(mysql=primary)
    daemon = project.start()
    project.cdc("wait", "--timeout", "100s", check=True)
    assert daemon.stop() == 0

    wait_for_replica(replica, primary)
    project.use(mysql=replica)
    assert commands(start) == [["cdc", "check"], ["cdc", "run"]]
    checked = project.cdc("check")
    assert checked.returncode == 0, checked.stdout
    daemon = project.start()

    # While replication stands still, only a wait for the primary's GTIDs knows of its write.
    replica.execute("STOP REPLICA SQL_THREAD")
    primary.execute("UPDATE library.book SET title = 'Persuasion'")
    [(gtids,)] = primary.execute(ask_for_gtids)
    [(_, *wait_for_gtids, _)] = commands(wait)
    assert daemon.get("/wait?timeout=100s", timeout=120).status_code == 200
    assert project.cdc(*wait_for_gtids, gtids, "--timeout", "300ms").returncode == 1
    assert cache.get(key) == b"Emma"
    wait_for_value(lambda: [view["state"] for view in daemon.get("/status.json").json()["views"]], ["fresh"])

    replica.execute("START REPLICA SQL_THREAD")
    project.cdc(*wait_for_gtids, gtids, "--timeout", "100s", check=True)
    assert cache.get(key) == b"Persuasion"

    primary.execute("UPDATE library.book SET title = 'Sanditon'")
    replica.execute("SELECT WAIT_FOR_EXECUTED_GTID_SET(%s, 100)", primary.execute(ask_for_gtids)[0])
    assert daemon.get("/wait?timeout=100s", timeout=120).status_code == 200
    assert cache.get(key) == b"Sanditon"
    assert '"filled"' not in daemon.log
    wait_for_value(
        lambda: primary.execute("SELECT id FROM information_schema.processlist WHERE user = 'cdc'"), []
    )
