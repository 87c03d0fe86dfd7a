"""The publisher's part of the transports' contract, for the destinations that cdc only sends to."""

import base64
import json
import random
import threading

import pytest
import redis

from cdc import backends
from cdc.load import load_pipeline, load_settings
from cdc.record import ID_HEADER, Destination, Record
from cdc.transport.base import RefusedError, TransportError, UndeliveredError
from cdc.transport.choice import connect
from cdc.transport.local.hub import hub_of
from cdc.transport.sinks import Sinks
from cdc.worker import Worker
from tests.support.kafka import Cluster
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as cluster:
        yield cluster


class Scene:
    """Two destinations, and a third that can take nothing. Records go the way that capture sends them."""

    has_ids_and_headers = True

    def __init__(self, request, project, cleanup):
        self.request, self.project, self.cleanup = request, project, cleanup
        self.names = [f"{project.name}.{part}" for part in ("loans", "books", "absent")]
        self.set_up()
        self.pipeline = load_pipeline(load_settings(project.path / "cdc.toml"))
        self.transport = cleanup.enter_context(connect(self.pipeline, "contract"))
        self.sinks = cleanup.enter_context(Sinks(self.pipeline))
        self.place, self.other_place, self.no_place = (Destination(name, self.kind) for name in self.names)

    def declare_listener(self):
        self.project.listeners(
            f'[listener.x]\ntable = "a.b"\n{self.kind} = "{self.names[0]}"\nbody = "{{id}}"'
        )

    def publisher(self, headers=(), on_confirmed=lambda number: None):
        return self.sinks.publisher(self.transport, headers, on_confirmed)

    def limit(self):
        return self.sinks.limit_of(self.place)

    def end(self):
        self.sinks.close()


class KafkaScene(Scene):
    kind = "topic"

    def set_up(self):
        self.cluster = self.request.getfixturevalue("cluster")
        self.project.configure(kafka={"url": self.cluster.url, "create_topics": False})
        self.declare_listener()
        for name in self.names[:2]:
            self.cluster.create(name)

    def take(self, place, count):
        """Each record's body, id and headers."""
        return [
            (it.value, it.headers.pop(ID_HEADER), it.headers) for it in self.cluster.read(place.name, count)
        ]


class StreamScene(Scene):
    kind = "stream"

    def set_up(self):
        server = self.request.getfixturevalue("redis_server")
        self.link = self.request.getfixturevalue("proxy")(server)
        self.client = self.cleanup.enter_context(redis.Redis.from_url(server.url))
        self.cleanup.callback(self.client.delete, *self.names)
        self.client.set(self.names[2], "not a stream")
        self.project.use(redis=self.link)
        self.declare_listener()

    def take(self, place, count):
        entries = (fields for _, fields in self.client.xrange(place.name))
        return [(it[b"body"], it[b"id"].decode(), json.loads(it.get(b"headers", "{}"))) for it in entries]

    def end(self):
        self.link.cut(refuse=True)


class WebhookScene(Scene):
    """A consumer behind the local transport. Its requests hold bodies alone."""

    kind, has_ids_and_headers = "queue", False

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.transport.topology.declare()
        for spec in self.pipeline.consumers:
            worker = Worker(spec.name)
            thread = threading.Thread(target=backends.run, args=[spec, self.pipeline, worker])
            thread.start()
            self.cleanup.callback(thread.join)
            self.cleanup.callback(worker.stopping.set)

    def set_up(self):
        hub = hub_of(self.project.name)
        hub.is_hosted = hub.is_leading = True  # as in the process that captures
        self.server, self.names = (
            self.request.getfixturevalue("http_target"),
            [f"cdc.{it}" for it in self.names],
        )
        for name in self.names[:2]:
            part = name.rpartition(".")[2]
            self.project.listeners(
                f'[consumer.{part}]\ntable = "a.b"\nurl = "{self.server.url}/{name}"', part
            )

    def take(self, place, count):
        def bodies():
            requests = (each for each in list(self.server.requests) if each.path == f"/{place.name}")
            found = [json.dumps(item).encode() for each in requests for item in json.loads(each.body)]
            return len(found) >= count and found

        return [(body, None, None) for body in wait_until(bodies)]

    def limit(self):
        return self.transport.max_record_bytes

    def end(self):
        self.transport.close()


@pytest.fixture(params=[KafkaScene, StreamScene, WebhookScene])
def scene(request, project, cleanup):
    return request.param(request, project, cleanup)


def records(count, place):
    return [Record(place, b"%d" % n, f"id/{n}") for n in range(count)]


def text_of(size):
    """JSON, which every destination takes, and random, so that compression saves little."""
    return b'"%b"' % base64.b64encode(random.Random(1).randbytes(size))[: size - 2]


def test_a_record_arrives_whole(scene):
    sent = [
        Record(scene.place, text_of(300_000), "first", headers=(("text", "华为"),)),
        Record(scene.place, b"0", "second"),
    ]
    scene.publisher((("all", "of them"),)).publish_and_wait(sent)
    large, small = scene.take(scene.place, 2)
    assert (large[0], small[0]) == (sent[0].body, b"0")
    if scene.has_ids_and_headers:
        assert large[1:] == ("first", {"text": "华为", "all": "of them"})
        assert small[1:] == ("second", {"all": "of them"})


def test_confirms_count_from_the_first_record_and_each_destination_keeps_its_order(scene):
    told = []
    publisher = scene.publisher(on_confirmed=told.append)
    for pair in zip(records(500, scene.place), records(500, scene.other_place), strict=True):
        assert publisher.publish(pair) > 0
    assert publisher.sent == 1000
    assert publisher.wait(1000, 60)
    wait_until(lambda: told[-1] == 1000)
    assert (publisher.confirmed, told, publisher.blockage()) == (1000, sorted(told), None)
    assert not publisher.wait(1001, 0)
    for place in (scene.place, scene.other_place):
        assert [int(body) for body, *_ in scene.take(place, 500)] == list(range(500))


def test_nothing_is_confirmed_from_a_record_on_that_has_no_place(scene):
    publisher = scene.publisher()
    publisher.publish_and_wait(records(2, scene.place))
    with pytest.raises(UndeliveredError):
        publisher.publish_and_wait([*records(1, scene.no_place), *records(2, scene.place)])
    assert publisher.confirmed == 2
    with pytest.raises(UndeliveredError):
        publisher.check()
    scene.publisher().publish_and_wait(records(1, scene.place))  # another publisher goes on


def test_a_record_at_the_limit_arrives_and_one_well_over_it_is_refused(scene):
    fitting = Record(scene.place, text_of(scene.limit() - len("fits")), "fits")
    scene.publisher().publish_and_wait([fitting])
    assert scene.take(scene.place, 1)[0][0] == fitting.body
    with pytest.raises(RefusedError):
        scene.publisher().publish_and_wait([Record(scene.place, bytes(scene.limit() + 1000), "huge")])


def test_a_publisher_whose_connection_has_ended_stays_failed(scene):
    publisher = scene.publisher()
    publisher.publish_and_wait(records(1, scene.place))
    scene.end()
    for use in (lambda: publisher.publish_and_wait(records(1, scene.place)), publisher.check):
        with pytest.raises(TransportError):
            use()
    assert publisher.confirmed == 1
