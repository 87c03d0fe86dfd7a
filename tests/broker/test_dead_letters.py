"""`cdc dead` loses no letter, however it ends and whichever release declared the queue."""

import signal
import subprocess

import pytest

from tests.broker.plugins import CLASSIC, RELEASED_QUORUM, add_consumer, letters, listed
from tests.support.broker import texts
from tests.support.waiting import wait_for_value, wait_until


@pytest.fixture
def dead(project):
    add_consumer(project, 'queues="keys"')
    return f"cdc.{project.name}.dead"


@pytest.mark.parametrize(("version", "arguments"), [("3.13", RELEASED_QUORUM), ("4", CLASSIC)])
def test_letters_in_a_released_queue_are_listed_retried_and_dropped(
    project, use_broker, dead, version, arguments
):
    broker = use_broker(version)
    broker.declare("keys")
    broker.declare(dead, arguments)
    broker.publish(dead, *letters(12).values())
    assert listed(project) == listed(project) == list(letters(12))
    assert broker.type_of(dead) == "quorum"
    assert project.cdc("dead", "drop", "id0").stdout.endswith("Dropped 1.\n")
    assert project.cdc("dead", "retry").stdout == "Retried 11.\n"
    assert texts(broker.drain("keys")) == list(letters(12))[1:]
    assert listed(project) == []


def test_listings_that_are_killed_lose_none_even_under_a_policys_limit(project, use_broker, dead):
    broker = use_broker("4")
    policy = {"pattern": ".*", "apply-to": "quorum_queues", "definition": {"delivery-limit": 3}}
    broker.api("PUT", f"policies/{broker.vhost}/limit", policy)
    broker.declare(dead, RELEASED_QUORUM | {"x-delivery-limit": 1000})
    # More than a pipe holds, so that the command is still at work when it is killed.
    parked = letters(600, queue="q" * 200)
    broker.publish(dead, *parked.values())
    for _ in range(5):
        command = [*project.command, "dead", "list", "--json"]
        with subprocess.Popen(command, cwd=project.path, stdout=subprocess.PIPE) as listing:
            assert b'"id"' in listing.stdout.readline()
            listing.kill()
        wait_until(lambda: broker.depth(dead) >= len(parked), timeout=30)
    assert listed(project) == list(parked)
    assert project.cdc("dead", "drop", "--all").stdout.endswith("Dropped 600.\n")
    assert listed(project) == []


def test_an_interrupted_listing_loses_none_under_a_limit_of_0(project, use_broker, dead):
    broker = use_broker("3.13")
    broker.declare(dead, RELEASED_QUORUM)
    broker.publish(dead, *letters(400).values())
    listing = project.spawn("dead", "list")
    wait_until(lambda: broker.depth(dead) != 400)
    listing.signal(signal.SIGTERM)
    listing.wait()
    wait_for_value(lambda: listed(project), list(letters(400)), timeout=30)


def test_an_alarm_holds_up_no_consumer_and_costs_no_letter(project, use_broker, dead):
    broker = use_broker("4")
    done = add_consumer(project, 'queues="keys"')
    broker.declare("keys")
    broker.declare(dead, CLASSIC)
    broker.publish("keys", "1")
    broker.publish(dead, *letters(3).values())
    broker.server.ctl("set_vm_memory_high_watermark", "0")
    try:
        wait_until(lambda: broker.server.ctl("eval", "rabbit_alarm:get_alarms().").strip() != "[]")
        project.start("--only", "act")
        wait_for_value(done, ["1"])
    finally:
        broker.server.ctl("set_vm_memory_high_watermark", "0.6")
    wait_until(lambda: project.cdc("dead", "list").returncode == 0)
    assert listed(project) == list(letters(3))


def test_dropping_all_takes_all(project, broker, dead):
    broker.declare(dead, CLASSIC)
    broker.publish(dead, *letters(2).values())
    for arguments in ([], [""], ["--source", ""], ["--source", "", "--all"], ["id0", "--all"]):
        assert project.cdc("dead", "drop", *arguments).returncode == 2, arguments
    assert listed(project) == ["id0", "id1"]
    assert project.cdc("dead", "drop", "--all").stdout.endswith("Dropped 2.\n")
    assert listed(project) == []
