import threading

import pytest

from tests.apply.dead import count_dead_letters, take_dead_letters
from tests.support.http_target import Reply
from tests.support.waiting import wait_until


@pytest.fixture
def start(project, broker, http_target):
    def start(target="/update?key={key}", keys="", credentials="", wait=True):
        url = http_target.url.replace("//", f"//{credentials}") + target
        project.listeners(f'[consumer.call]\nqueues = "q"\nurl = "{url}"\n{keys}')
        return project.start("--only", "call", wait=wait)

    return start


def keys_called(http_target):
    return [request.query["key"] for request in http_target.requests]


def test_a_binary_key_is_spelt_as_the_url_asks(broker, http_target, start):
    start("/members/{id:uuid}")
    broker.publish("q", "D4+tW9nLRp+hZXCGdyiVDg==", "7C9E6679-7425-40DE-944B-E07FC1F90AE7")
    assert [request.target for request in http_target.wait_for(2)] == [
        "/members/0f8fad5b-d9cb-469f-a165-70867728950e", "/members/7c9e6679-7425-40de-944b-e07fc1f90ae7",
    ]  # fmt: skip


def test_keys_stay_data_in_the_path(project, broker, http_target, start):
    keys = 'method = "PURGE"\nheaders = { X-Token = "t" }'
    daemon = start("/purge/{id}.html", keys, credentials="ann:p@ss/#@")
    broker.publish("q", "../admin", "a?b#c", "50% 华", "@evil/", "..", "last")
    requests = http_target.wait_for(5)
    assert [request.target.removeprefix("/purge/").removesuffix(".html") for request in requests] == [
        "..%2Fadmin", "a%3Fb%23c", "50%25%20%E5%8D%8E", "%40evil%2F", "last",
    ]  # fmt: skip
    assert {(each.method, each.headers["X-Token"], each.headers["Authorization"]) for each in requests} == {
        ("PURGE", "t", "Basic YW5uOnBAc3MvIw==")
    }
    assert "folder" in take_dead_letters(project, broker, 1)[b".."]
    assert "p@ss" not in daemon.log


def test_errors_hangs_and_redirects_are_retried_and_never_counted_as_done(
    project, broker, http_target, start, cleanup
):
    released = threading.Event()
    cleanup.callback(released.set)
    redirect = Reply(302, headers={"Location": "/elsewhere"})
    http_target.script(500, lambda request: released.wait(60) and 200, redirect, 404)
    daemon = start(keys='timeout = "500ms"')
    broker.publish("q", "top")
    http_target.wait_for(5)
    wait_until(daemon.is_ready)
    assert daemon.stop() == 0
    assert {request.target for request in http_target.requests} == {"/update?key=top"}
    assert (broker.depth("q"), count_dead_letters(project, broker)) == (0, 0)


def test_a_failing_key_holds_up_no_other_and_stays_in_the_queue(project, broker, http_target, start):
    http_target.default = lambda request: {"f": 500, "r": 400}.get(request.query["key"][0], 200)
    broker.declare("q")
    broker.publish("q", "a", "a", *(f"fails {number}" for number in range(5)), "refused", "b")
    daemon = start(wait=False)
    wait_until(lambda: "b" in keys_called(http_target))
    broker.publish("q", "c")
    wait_until(lambda: "c" in keys_called(http_target) and keys_called(http_target).count("fails 0") > 1)
    assert "400" in take_dead_letters(project, broker, 1)[b"refused"]
    assert daemon.stop() == 0
    assert sorted(each.text for each in broker.take("q", 5)) == [f"fails {number}" for number in range(5)]
    assert broker.depth("q") == 0


def test_one_worker_is_active_and_another_takes_over(broker, http_target, start):
    first, second = start(), start(wait=False)
    second.wait_for_log("standing by")
    with broker.channel() as channel:
        assert channel.queue_declare("q", passive=True).method.consumer_count == 1
    first.kill()
    broker.publish("q", "top")
    assert http_target.wait_for(1)[0].query == {"key": "top"}

    broker.delete("q")
    second.wait_for_log("Gap")
    broker.publish("q", "side")
    wait_until(lambda: "side" in keys_called(http_target))
