"""Who may update, purge and read through, and how much."""

from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import islice

import falcon.testing
import pytest

from cdc.backends import add_routes
from cdc.load import load_pipeline, load_settings
from cdc.sandbox import free_port
from tests.edge.edges import Edge
from tests.edge.products import caching_edits
from tests.support.http_target import Reply

GUARDED = ["/ad_update?position=top", "/update_content?id=1", "/purge?id=1"]
TOKEN = "s3cret"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


@pytest.fixture
def guarded(new_edge, http_target):
    """An edge that has all of `GUARDED` on one port. Also that port behind a bare proxy_pass, as /front/."""
    http_target.default = Reply(204)

    def create(setup=""):
        port = free_port()
        more = f"""include shop.conf; listen 127.0.0.1:{port};
            location /front/ {{ proxy_pass http://127.0.0.1:{port}/; }}
            set_real_ip_from 127.0.0.1; real_ip_header X-Test-Address;
            location = /purge {{ content_by_lua_block {{ require("cdc.edge").purge() }} }}"""
        return new_edge(None, http_target, setup, caching_edits(http_target) | {"include shop.conf;": more})

    return create


def statuses(edge: Edge, prefix="", **options):
    return {edge.get(prefix + target, **options).status_code for target in GUARDED}


def test_with_no_token_only_direct_local_requests_may_update_or_purge(guarded, http_target):
    edge = guarded()
    assert statuses(edge, headers={"X-Test-Address": "192.0.2.1"}) == {403}
    assert statuses(edge, "/front") == {403}
    for header in ("X-Forwarded-For", "X-Real-IP", "Forwarded", "Via"):
        assert statuses(edge, headers={header: "127.0.0.1"}) == {403}
    assert http_target.requests == []
    assert statuses(edge) == {200}


def test_with_a_token_everyone_needs_it(guarded, http_target):
    edge = guarded(f'token = "{TOKEN}",')
    for wrong in ("", "Bearer", "Bearer other", TOKEN):
        assert statuses(edge, headers={"Authorization": wrong}) == {403}
    assert statuses(edge, "/front", headers=BEARER | {"X-Test-Address": "192.0.2.1"}) == {200}
    assert {request.headers["Authorization"] for request in http_target.requests} == set(BEARER.values())


@pytest.fixture
def route(shop, cleanup):
    """The daemon's route in this process, where a request can come from any address."""

    def create(**http):
        shop.configure(http=http)
        app = falcon.App()
        add_routes(app, load_pipeline(load_settings(shop.path / "cdc.toml")), cleanup)
        return falcon.testing.TestClient(app, headers={"Host": "127.0.0.1:9180"})

    shop.add_ad("top")
    return create


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_off_loopback_the_daemons_route_needs_a_token(route, shop, method):
    def status(client, **options):
        return client.simulate_request(method, "/views/ads?key=top", **options).status_code

    without, with_token = route(), route(token=TOKEN)
    assert status(without, remote_addr="192.0.2.1") == 403
    assert status(without, remote_addr="192.0.2.1", headers=BEARER) == 403
    assert status(without, headers={"Host": "shop.example"}) == 403
    assert status(with_token) == status(with_token, headers={"Authorization": "Bearer other"}) == 401
    assert shop.cached("ad_top") is None
    assert status(with_token, remote_addr="192.0.2.1", headers=BEARER) in (200, 204)
    assert shop.cached("ad_top") == [{"url": "/sale", "image": "a.jpg"}]
    assert status(without) in (200, 204)


def test_only_unknown_keys_use_up_the_allowance(route, shop):
    client = route(unknown_keys_per_second=0.001)
    for _ in range(5):
        shop.redis.flushall()
        assert client.get("/views/ads?key=top").status_code == 200
    assert [client.get(f"/views/ads?key={key}").status_code for key in "ab"] == [200, 429]
    assert client.get("/views/ads?key=top&known=1").status_code == 200
    assert client.get("/views/content?key=1").status_code == 200


def test_bad_requests_are_explained(route):
    client = route()
    assert "Did you mean `ads`?" in client.get("/views/ad?key=top").text
    queries = ["", "key=%FF", f"key={'x' * 5000}"]
    assert [client.get(f"/views/ads?{query}").status_code for query in queries] == [400, 400, 414]


def test_a_connection_that_mysql_has_closed_costs_no_read(route, shop):
    client = route()
    assert client.get("/views/ads?key=top&redis=0").status_code == 200
    for (thread,) in shop.mysql.execute("SELECT id FROM information_schema.processlist WHERE user = 'cdc'"):
        shop.mysql.execute(f"KILL {thread}")
    assert client.get("/views/ads?key=top&redis=0").status_code == 200


def test_reads_that_wait_for_mysql_leave_threads_for_the_health_checks(shop):
    daemon = shop.start()
    with ThreadPoolExecutor(30) as pool, shop.mysql.connect() as blocker:
        blocker.query("LOCK TABLES changgou_business.tb_ad WRITE")
        reads = [pool.submit(daemon.get, f"/views/ads?key={number}") for number in range(30)]
        assert {read.result().status_code for read in islice(as_completed(reads, 20), 22)} == {503}
        assert daemon.get("/healthz", timeout=10).is_success
        blocker.query("UNLOCK TABLES")
        assert [read.result().status_code for read in reads].count(200) == 8
