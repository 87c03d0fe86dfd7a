"""A quorum queue drops a message at its delivery limit, which RabbitMQ 3 and 4 read differently."""

import signal
from contextlib import closing

import pytest

from cdc.sandbox import RabbitMQ
from tests.broker.plugins import CLASSIC, QUORUM, RELEASED_QUORUM, add_consumer, letters, listed
from tests.support.broker import Broker, texts
from tests.support.waiting import wait_for_value, wait_until

KEYS = [str(number) for number in range(40)]


@pytest.fixture
def done(project, mysql, database):
    """The keys that a consumer with a private queue has been given."""
    mysql.execute(f"CREATE TABLE {database}.t (id INT PRIMARY KEY)")
    return add_consumer(project, f'table="{database}.t", body="{{id}}"')


@pytest.fixture
def own(project):
    return f"cdc.{project.name}.act"


@pytest.fixture
def dead(project):
    return f"cdc.{project.name}.dead"


@pytest.mark.parametrize(
    ("version", "default", "queue_type", "kind"),
    [
        ("3.13", None, "quorum", "quorum"),
        ("3.13", None, None, "classic"),
        ("4", "quorum", None, "quorum"),
        ("4", "quorum", "classic", "classic"),
        ("4", "stream", None, "classic"),
    ],
)
def test_new_private_queues_have_no_limit(
    project, use_broker, done, own, dead, version, default, queue_type, kind
):
    broker = use_broker(version, default, queue_type)
    assert project.start().stop() == 0
    assert (broker.type_of(own), broker.type_of(dead)) == (kind, "quorum")
    assert broker.survives_redelivery(own) and broker.survives_redelivery(dead)


@pytest.mark.parametrize(
    ("version", "default", "own_arguments", "dead_arguments"),
    [("3.13", None, RELEASED_QUORUM, RELEASED_QUORUM), ("4", "quorum", None, CLASSIC)],
    ids=["a limit of 0", "a limit of 20"],
)
def test_released_queues_are_converted_with_what_they_hold(
    project, use_broker, done, own, dead, version, default, own_arguments, dead_arguments
):
    broker = use_broker(version, default)
    broker.declare(own, own_arguments)
    broker.declare(dead, dead_arguments)
    broker.publish(own, *KEYS)
    broker.publish(dead, *letters(3).values())
    assert f"An earlier release declared `{own}`" in project.cdc("check").stdout
    down = project.write("down", "")
    daemon = project.start(wait=False)
    daemon.wait_for_log("it is down")
    daemon.kill()

    down.unlink()
    daemon = project.start()
    wait_for_value(done, KEYS)
    assert daemon.stop() == 0
    assert listed(project) == listed(project) == list(letters(3))
    assert (broker.queues(), broker.type_of(dead)) == ([own, dead], "quorum")
    assert broker.survives_redelivery(own)


def test_queues_stay_safe_when_the_broker_is_upgraded(project, new_project, mysql, done, own, dead, cleanup):
    server = cleanup.enter_context(RabbitMQ(version="3.13"))
    broker = cleanup.enter_context(closing(Broker(server, "quorum")))
    project.use(rabbitmq=broker)
    broker.declare(own)
    broker.declare("control")
    assert project.start().stop() == 0
    server.upgrade("4")
    wait_until(lambda: not broker.survives_redelivery("control"))
    assert broker.survives_redelivery(own) and broker.survives_redelivery(dead)


@pytest.mark.parametrize("stage", ["moving out", "deleted", "moving back"])
def test_a_conversion_that_was_cut_short_is_finished(project, use_broker, done, own, dead, stage):
    broker = use_broker("4", "quorum")
    holding, unlimited = f"{own}.converting", QUORUM | {"x-delivery-limit": 2**31 - 1}
    broker.declare(holding, unlimited)
    broker.publish(holding, *{"moving out": KEYS[:9], "deleted": KEYS, "moving back": KEYS[9:]}[stage])
    if stage != "deleted":
        broker.declare(own, unlimited if stage == "moving back" else None)
        broker.publish(own, *(KEYS[:9] if stage == "moving back" else KEYS[9:]))
    project.start("--only", "apply")
    wait_for_value(done, KEYS)
    assert broker.queues() == [own, dead]


@pytest.mark.parametrize(
    ("version", "arguments", "count", "ending"),
    [("3.13", RELEASED_QUORUM, 500, signal.SIGTERM), ("4", QUORUM, 10_000, signal.SIGKILL)],
    ids=["a stop under a limit of 0", "a crash"],
)
def test_an_end_in_mid_conversion_loses_nothing_and_keeps_the_order(
    project, use_broker, done, own, version, arguments, count, ending
):
    broker = use_broker(version)
    keys = [str(number) for number in range(count)]
    broker.declare(own, arguments)
    with broker.channel() as channel:
        for key in keys:
            channel.basic_publish("", own, key)
        wait_for_value(lambda: broker.depth(own), count)
    daemon = project.start(wait=False)
    wait_until(lambda: broker.depth(own) != count)
    daemon.signal(ending)
    daemon.wait()
    # Two at once, of which one converts.
    project.start("--only", "apply", wait=False)
    project.start("--only", "capture")
    wait_for_value(lambda: list(dict.fromkeys(done())), keys)


def test_conversion_waits_for_the_earlier_releases_processes(project, use_broker, mysql, done, own):
    broker = use_broker("4", "quorum")
    broker.declare(own)
    with mysql.connect() as capture, capture.cursor() as cursor:
        cursor.execute("SELECT GET_LOCK(%s, 0)", [f"cdc.{project.name}"])
        with broker.channel() as worker:
            worker.basic_consume(own, lambda *delivery: None)
            daemon = project.start("--only", "apply", wait=False)
            daemon.wait_for_log("another process is reading it")
        daemon.wait_for_log("another process is capturing")
        broker.publish(own, *KEYS)
    wait_for_value(done, KEYS)


def test_a_view_whose_queues_dropped_changes_repairs_itself(
    project, use_broker, mysql, database, redis_server
):
    broker = use_broker("3.13", queue_type="quorum")
    mysql.execute(
        f"CREATE TABLE {database}.t (id INT PRIMARY KEY, n INT); INSERT INTO {database}.t VALUES (1, 1)"
    )
    project.listeners(f"""
        [view.act]
        table = "{database}.t"
        key = "id"
        redis = "{database}:{{id}}"
        query = "SELECT n FROM {database}.t WHERE id = :id"
    """)
    daemon = project.start()
    wait_until(lambda: project.cdc("verify").returncode == 0)
    daemon.stop()
    capture = project.start("--only", "capture")
    mysql.execute(f"UPDATE {database}.t SET n = 2")
    wait_until(lambda: broker.depth(f"cdc.{project.name}.act"))
    capture.stop()
    for queue in broker.queues():
        broker.delete(queue)
        broker.declare(queue, RELEASED_QUORUM)
    project.start().wait_for_log("Its queues may have dropped messages.")
    wait_until(lambda: project.cdc("verify").returncode == 0)


@pytest.mark.parametrize(
    ("version", "arguments", "said"),
    [("3.13", RELEASED_QUORUM, "RabbitMQ 3 takes for 0"), ("4", {"x-queue-type": "stream"}, "is a stream")],
)
def test_a_users_queue_that_loses_at_any_stop_is_refused(
    project, use_broker, mysql, version, arguments, said
):
    broker = use_broker(version)
    add_consumer(project, 'queues="keys"')
    broker.declare("keys", arguments)
    broker.publish("keys", "1")
    check = project.cdc("check")
    assert check.returncode != 0 and said in check.stdout
    run = project.cdc("run", timeout=60)
    assert run.returncode == 78 and said in run.stderr
    if arguments == RELEASED_QUORUM:
        assert texts(broker.take("keys")) == ["1"]


@pytest.mark.parametrize(
    ("version", "default", "queue_type", "arguments"),
    [("4", "quorum", None, None), ("3.13", None, "quorum", QUORUM), ("4", None, "quorum", RELEASED_QUORUM)],
)
def test_other_programs_can_declare_the_queues_that_users_name(
    project, use_broker, version, default, queue_type, arguments
):
    broker = use_broker(version, default, queue_type)
    add_consumer(project, 'queues="keys"')
    project.start("--only", "act").stop()
    broker.declare("keys", arguments)
    assert broker.survives_redelivery("keys", times=20)


def test_restarts_in_an_outage_do_not_use_up_the_limit_of_a_users_queue(project, use_broker):
    broker = use_broker("4")
    done = add_consumer(project, 'queues="keys", batch_size=5')
    broker.declare("keys", QUORUM | {"x-delivery-limit": 2})
    broker.publish("keys", *KEYS[:8])
    down = project.write("down", "")
    for _ in range(5):
        daemon = project.start("--only", "act", wait=False)
        daemon.wait_for_log("it is down")
        daemon.kill()
    down.unlink()
    project.start("--only", "act")
    wait_for_value(lambda: set(done()), set(KEYS[:8]))


@pytest.mark.parametrize("version", ["3.13", "4"])
def test_check_gives_each_queues_real_type_and_limit(project, use_broker, mysql, version):
    broker = use_broker(version, "quorum")
    long = "l" * 200
    queues = {
        "plain": None,
        "limited": {"x-delivery-limit": 5, "x-dead-letter-exchange": "7", "x-single-active-consumer": True},
        long: None,
        "old": CLASSIC | {"x-message-ttl": 60_000},
    }
    for queue, arguments in queues.items():
        broker.declare(queue, arguments)
    add_consumer(project, f"queues={list(queues)}")
    said = project.cdc("check").stdout
    assert f"These are quorum queues: plain, limited, {long}." in said
    assert "These are classic queues: old." in said
    assert "`limited` has a delivery limit of 5" in said
    by_default = {"3.13": "will give the quorum queue `plain` a", "4": "`plain` has a"}[version]
    assert f"{by_default} delivery limit of 20" in said
