"""The contract that every transport keeps. A new back end adds itself to `BACK_ENDS`."""

import random
import threading
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import pytest

from cdc.errors import CdcError
from cdc.load import load_pipeline, load_settings
from cdc.record import Destination, Record
from cdc.transport.backfills import FIRST_START, BackfillRequest
from cdc.transport.base import RecordTooLargeError, TransportError, UndeliveredError
from cdc.transport.choice import connect
from cdc.transport.dead_letters import DeadLetter, dead_letter_queue
from cdc.transport.local.hub import hub_of
from tests.support.waiting import wait_for_value, wait_until


class BackEnd(NamedTuple):
    delete: Callable[[str], None]  # takes a queue away behind the transport's back
    cut: Callable[[], None] | None  # breaks every open connection, if it has any but to close


def rabbit(queue_type):
    def set_up(request, project):
        broker, link = request.getfixturevalue("broker"), request.getfixturevalue("proxy")
        link = link(broker)
        project.configure(rabbitmq={"url": link.url, "queue_type": queue_type})
        return BackEnd(broker.delete, link.cut)

    return pytest.param(set_up, id=f"rabbitmq-{queue_type}")


def local(request, project):
    hub = hub_of(project.name)
    hub.is_hosted = hub.is_leading = True  # as in the process that captures
    return BackEnd(hub.delete, None)


BACK_ENDS = [rabbit("classic"), rabbit("quorum"), local]


class Scene:
    def __init__(self, project, back_end, cleanup):
        project.listeners("""
            [consumer.loans]
            table = "library.loan"
            delete = "loan:{id}"

            [consumer.books]
            table = "library.book"
            delete = "book:{id}"
        """)
        self.pipeline = load_pipeline(load_settings(project.path / "cdc.toml"))
        self.back_end, self._cleanup = back_end, cleanup
        self.queue, self.other_queue = self.pipeline.queues()
        self.transport = self.connect()
        self.created = self.transport.topology.declare()

    def connect(self):
        return self._cleanup.enter_context(connect(self.pipeline, "contract"))

    def records(self, count, queue=None):
        return [Record(Destination(queue or self.queue), b"%d" % n, f"id/{n}") for n in range(count)]

    def send(self, records):
        self.transport.publisher().publish_and_wait(records)

    def waiting(self, queue=None):
        return self.transport.topology.backlog(queue or self.queue).records


@pytest.fixture(params=BACK_ENDS)
def scene(request, project, cleanup):
    return Scene(project, request.param(request, project), cleanup)


def take(subscription, count):
    taken = []
    wait_until(lambda: taken.extend(subscription.take(count - len(taken), 1)) or len(taken) == count)
    return taken


def numbers(deliveries):
    return [int(delivery.body) for delivery in deliveries]


def test_a_record_arrives_whole(scene):
    body, headers = random.Random(1).randbytes(300_000), (("text", "华为"), ("number", 7), ("flag", True))
    records = [
        Record(Destination(scene.queue, content_type="image/png"), body, "first", headers=headers),
        Record(Destination(scene.queue), b"", "second"),
    ]
    scene.transport.publisher((("all", "of them"),)).publish_and_wait(records)
    large, empty = take(scene.transport.subscribe([scene.queue], 10), 2)
    assert (large.queue, large.body, large.id, large.content_type) == (
        scene.queue,
        body,
        "first",
        "image/png",
    )
    assert large.headers.items() >= {*headers, ("all", "of them")}
    assert (empty.body, empty.id, empty.headers.get("text")) == (b"", "second", None)


def test_confirms_count_from_the_first_record_and_each_queue_keeps_its_order(scene):
    told = []
    publisher = scene.transport.publisher(on_confirmed=told.append)
    for pair in zip(scene.records(500), scene.records(500, scene.other_queue), strict=True):
        assert publisher.publish(pair) > 0
    assert publisher.sent == 1000
    assert publisher.wait(1000, 60)
    assert (publisher.confirmed, told[-1], told, publisher.blockage()) == (1000, 1000, sorted(told), None)
    assert not publisher.wait(1001, 0)
    taken = take(scene.transport.subscribe([scene.queue, scene.other_queue], 500), 1000)
    for queue in (scene.queue, scene.other_queue):
        assert numbers(each for each in taken if each.queue == queue) == list(range(500))


def test_nothing_is_confirmed_from_a_record_on_that_has_no_place(scene):
    publisher = scene.transport.publisher()
    publisher.publish_and_wait(scene.records(2))
    with pytest.raises(UndeliveredError):
        publisher.publish_and_wait([*scene.records(1, f"{scene.queue}.absent"), *scene.records(2)])
    assert publisher.confirmed == 2
    with pytest.raises(UndeliveredError):
        publisher.check()
    scene.send(scene.records(1))  # another publisher goes on


def test_a_record_over_the_limit_is_refused_with_that_limit(scene):
    limit = scene.transport.max_record_bytes
    with pytest.raises(RecordTooLargeError) as refusal:
        scene.send([Record(Destination(scene.queue), bytes(limit + 1), "huge")])
    assert refusal.value.limit == limit


def test_exactly_what_was_not_acknowledged_comes_again_in_order(scene):
    scene.send(scene.records(10))
    first = scene.connect()
    subscription = first.subscribe([scene.queue], 10)
    taken = take(subscription, 10)
    for some in ([3], [1, 0], [8, 2, 6]):
        subscription.acknowledge([taken[number] for number in some])
    assert subscription.unacknowledged() == 4
    first.close()
    wait_for_value(scene.waiting, 4)
    assert numbers(take(scene.transport.subscribe([scene.queue], 10), 4)) == [4, 5, 7, 9]


def test_no_more_than_the_prefetch_is_unacknowledged(scene):
    scene.send(scene.records(10))
    subscription = scene.transport.subscribe([scene.queue], 3)
    taken = take(subscription, 3)
    wait_for_value(lambda: scene.transport.topology.backlog(scene.queue), (7, 1))
    assert subscription.take(10, 0) == []
    subscription.acknowledge(taken)
    assert numbers(take(subscription, 3)) == [3, 4, 5]


def test_a_lock_has_one_holder_until_it_closes(scene):
    holder = scene.connect()
    assert holder.locks.acquire("loans")
    assert not scene.transport.locks.acquire("loans")
    assert scene.transport.locks.acquire("books")
    holder.close()
    wait_until(lambda: scene.transport.locks.acquire("loans"))
    scene.transport.locks.release("loans")
    assert scene.connect().locks.acquire("loans")


def test_a_subscriber_with_no_thread_is_told_of_arrivals(scene):
    arrived, subscription = threading.Event(), scene.transport.subscribe([scene.queue], 10)
    subscription.on_arrival = arrived.set
    scene.send(scene.records(1))
    assert arrived.wait(60)
    assert numbers(subscription.take(10, 0)) == [0]


def test_a_notice_reaches_all_who_listen_at_the_time(scene):
    early, late = [], []
    scene.connect().listen("apply", early.append)
    scene.transport.notify("apply", b"first")
    wait_for_value(lambda: early, [b"first"])
    scene.connect().listen("apply", late.append)
    scene.transport.notify("capture", b"for others")
    scene.transport.notify("apply", b"second")
    wait_for_value(lambda: (early, late), ([b"first", b"second"], [b"second"]))


def test_a_purge_empties_one_queue(scene):
    scene.send([*scene.records(2), *scene.records(2, scene.other_queue)])
    scene.transport.topology.purge(scene.queue)
    wait_for_value(lambda: (scene.waiting(), scene.waiting(scene.other_queue)), (0, 2))


def test_a_queue_that_was_lost_is_named_and_made_again(scene):
    topology, lost = scene.transport.topology, deque()
    assert (scene.created, topology.declare()) == ([scene.queue, scene.other_queue], [])
    subscription = scene.connect().subscribe([scene.queue], 10)
    scene.back_end.delete(scene.queue)
    with pytest.raises(TransportError):
        subscription.take(1, 60)
    assert topology.backlog(scene.queue) is None
    topology.restore(lost)
    assert (list(lost), scene.waiting()) == ([scene.queue], 0)


def test_all_that_is_done_over_a_failed_connection_fails(scene):
    publisher, subscription = scene.transport.publisher(), scene.transport.subscribe([scene.queue], 10)
    scene.transport.check()
    (scene.back_end.cut or scene.transport.close)()
    for use in (lambda: subscription.take(1, 60), scene.transport.check, lambda: publisher.wait(1, 60)):
        with pytest.raises(TransportError):
            use()


def test_backfill_requests_keep_their_meaning(scene):
    requests = [FIRST_START, BackfillRequest("it was emptied", False), BackfillRequest("a gap", True)]
    scene.send([request.as_record(scene.queue) for request in requests])
    assert list(map(BackfillRequest.of, take(scene.transport.subscribe([scene.queue], 10), 3))) == requests


def test_dead_letters_stay_until_they_are_removed_and_can_be_sent_again(scene):
    name = scene.pipeline.settings.name
    letters = [
        DeadLetter(
            source=source, reason="no", queue=scene.queue, body=b"%d" % number, message_id=f"id/{number}"
        )
        for number, source in enumerate(["loans", "books", "loans"])
    ]
    scene.send([letter.as_record(name) for letter in (*letters, letters[0])])
    with scene.transport.dead_letters() as queue:
        assert list(queue.matching((), None)) == letters
    wait_until(lambda: scene.waiting(dead_letter_queue(name)) >= 3)
    with scene.transport.dead_letters() as queue:
        for letter in queue.matching((), "loans"):
            queue.resend(letter)
            queue.remove(letter)
    assert [each.id for each in take(scene.transport.subscribe([scene.queue], 10), 2)] == ["id/0", "id/2"]
    wait_for_value(lambda: scene.waiting(dead_letter_queue(name)), 1)
    with scene.transport.dead_letters() as queue, pytest.raises(CdcError, match="There is no dead letter"):
        list(queue.matching([letters[0].id], None))
