"""Another MySQL server, or another daemon, takes over."""

import pytest

from cdc.binlog.source import Source
from cdc.config.settings import MySQLSettings
from cdc.errors import OutageError
from tests.faults.numbers import STATE_GRANTS, refusal
from tests.support.replication import GTID_OPTIONS, promote, wait_for_replica
from tests.support.waiting import wait_until


@pytest.mark.parametrize("flavor", ["mysql-5.7", "mysql-8.4", "mariadb-10.11"])
def test_capture_goes_on_at_a_promoted_replica(numbers_on, new_mysql, new_replica, proxy, flavor):
    source = new_mysql(flavor, *(() if "mariadb" in flavor else GTID_OPTIONS))
    replica = new_replica(source)
    replica.execute("FLUSH BINARY LOGS")  # so that no position means the same on both
    numbers, address = numbers_on(source), proxy(source)
    numbers.project.use(mysql=address)
    daemon = numbers.project.start()
    if flavor == "mysql-8.4":
        sql, tagged = numbers.insert_sql()
        source.execute(f"SET gtid_next = 'AUTOMATIC:batch_7'; {sql}")
        numbers.written += tagged
    sql, prepared = numbers.insert_sql()
    source.execute(f"XA START 'x'; {sql}; XA END 'x'; XA PREPARE 'x'")
    numbers.write(5)
    numbers.assert_each_arrives_once()
    numbers.wait_for_checkpoint_at_end()

    address.cut(refuse=True)
    numbers.write(5)
    source.execute("FLUSH BINARY LOGS")
    numbers.write(5)
    wait_for_replica(replica, source)
    source.kill()
    promote(replica)
    numbers.mysql = replica
    replica.execute("XA COMMIT 'x'")
    numbers.written += prepared
    replica.execute(f"ALTER TABLE {numbers.table} ADD extra INT FIRST")
    numbers.write(5)
    address.point_at(replica)
    address.thaw()
    numbers.assert_each_arrives_once()
    assert daemon.stop() == 0
    numbers.project.start()
    numbers.assert_each_arrives_once()


def test_a_replica_that_lacks_what_was_sent_is_refused(numbers_on, new_mysql, new_replica):
    source = new_mysql("mysql-8.4", *GTID_OPTIONS)
    replica = new_replica(source)
    numbers = numbers_on(source)
    daemon = numbers.project.start()
    position = source.position()
    numbers.assert_each_arrives_once()
    wait_for_replica(replica, source)
    promote(replica)
    numbers.assert_each_arrives_once()
    daemon.stop()
    shared, unreplicated = numbers.project.tail(position)

    numbers.project.use(mysql=replica)
    assert f"lacks the transactions {unreplicated['gtid']}," in refusal(numbers.project)
    replayed = numbers.project.cdc("replay", "--from-gtid", shared["gtid"], check=True)
    assert "Sent 1 messages" in replayed.stdout
    assert numbers.broker.take("numbers")[0].properties.message_id == f"{shared['id']}/numbers/0"
    numbers.project.use(mysql=source)
    numbers.project.start()
    numbers.assert_each_arrives_once()


def test_another_server_without_gtids_is_refused(numbers, mysql_flavor):
    numbers.project.start().stop()
    numbers.project.use(mysql=mysql_flavor("mysql-5.7"))
    assert "Without GTIDs" in refusal(numbers.project)


def test_gtids_that_are_turned_on_under_a_daemon_reach_its_checkpoint(numbers_on, new_mysql):
    mysql = new_mysql("mysql-8.4", "--enforce-gtid-consistency=ON")
    numbers = numbers_on(mysql)
    numbers.project.start()
    for mode in ("OFF_PERMISSIVE", "ON_PERMISSIVE", "ON"):
        mysql.execute(f"SET GLOBAL gtid_mode = {mode}")
    numbers.assert_each_arrives_once()
    [(executed,)] = mysql.execute("SELECT @@global.gtid_executed")
    checkpoint = numbers.project.path / "state" / numbers.project.name / "checkpoint.json"
    wait_until(lambda: executed in checkpoint.read_text(), timeout=20)


def test_a_moved_address_is_noticed_while_the_old_server_stays_up(numbers, mysql, mysql_flavor, proxy):
    address = proxy(mysql)
    numbers.project.use(mysql=address)
    daemon = numbers.project.start()
    with Source(MySQLSettings(url=address.url)) as source:
        address.point_at(mysql_flavor("mysql-5.7"))
        with pytest.raises(OutageError, match="another server"):
            source.file_created("binlog.000001")
    assert daemon.wait(timeout=30) == 78
    assert "Without GTIDs" in daemon.log


@pytest.fixture
def pair(numbers, mysql):
    """A leader and a standby that share nothing but the servers."""
    mysql.execute(STATE_GRANTS)
    numbers.project.configure(state_table="cdc.state")
    leader = numbers.project.start(env={"CDC_STATE_DIR": "one"})
    standby = numbers.project.start(env={"CDC_STATE_DIR": "two"}, wait=False)
    standby.wait_for_log("standing by")
    return leader, standby


def test_a_standby_takes_over_from_a_killed_leader(numbers, pair):
    leader, standby = pair
    with numbers.writing():
        wait_until(lambda: numbers.broker.depth("numbers") > 100)
        leader.kill()
        standby.wait_until_ready()
    numbers.assert_none_is_lost()


def test_a_frozen_leader_that_wakes_cannot_move_the_checkpoint(numbers, pair, mysql):
    leader, standby = pair
    with numbers.writing(most=3000):
        wait_until(lambda: numbers.broker.depth("numbers") > 100)
        leader.freeze()
        standby.wait_until_ready()
    numbers.assert_none_is_lost()
    standby.stop()
    stored = (
        "SELECT document FROM cdc.state WHERE pipeline = %s AND name = 'checkpoint'",
        [numbers.project.name],
    )
    before = mysql.execute(*stored)
    with mysql.connect() as third:
        third.query(f"SELECT GET_LOCK('cdc.{numbers.project.name}', 30)")
        leader.thaw()
        leader.wait_for_log("standing by")
        assert mysql.execute(*stored) == before
    leader.wait_until_ready()
    numbers.assert_none_is_lost()


def test_a_leader_that_lost_its_lease_unawares_sends_nothing(numbers, mysql, broker):
    daemon = numbers.project.start()
    numbers.assert_each_arrives_once()
    daemon.freeze()
    numbers.write(3)  # these wait in its socket
    with mysql.connect() as successor:
        successor.query(f"SELECT GET_LOCK('cdc.{numbers.project.name}', 30)")
        daemon.thaw()
        daemon.wait_for_log("standing by")
        assert broker.depth("numbers") == 0
    numbers.assert_each_arrives_once()


def test_writing_the_checkpoint_does_not_feed_itself(numbers, mysql):
    mysql.execute(STATE_GRANTS)
    project = numbers.project
    project.configure(state_table="cdc.state")
    project.listeners('[listener.all]\ntable = "cdc.*"\nqueue = "all"\nformat = "json"', "all")
    project.start()
    start = mysql.position()
    for _ in range(3):
        before = numbers.checkpoint()
        numbers.assert_each_arrives_once()
        wait_until(lambda before=before: numbers.checkpoint() != before)
    # Each `cdc position` takes longer than several rounds of such a loop would.
    wait_until(lambda: mysql.position() == (numbers.checkpoint(), numbers.checkpoint(), mysql.position())[2])
    file, offset = start.split(":")
    events = mysql.execute(f"SHOW BINLOG EVENTS IN '{file}' FROM {offset}")
    assert sum("(cdc.state)" in event[5] for event in events) <= 5
    assert numbers.broker.depth("all") == 0


def test_a_state_table_that_cannot_be_made_names_the_grant(numbers):
    numbers.project.configure(state_table="ungranted.state")
    assert "GRANT CREATE" in refusal(numbers.project)
