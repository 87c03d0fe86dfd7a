"""What `check` and `verify` refuse, and what a refusal may say."""

import json

import pytest

from cdc.apply.views.verify import Verification
from cdc.errors import ConfigError, OutageError
from tests.apply.catalogue import count
from tests.apply.dead import take_dead_letters
from tests.apply.test_search_views import forwarding_to
from tests.support.http_target import Reply
from tests.support.waiting import wait_until

pytest_plugins = ["tests.apply.indexed"]

TABLE = """CREATE TABLE t (id INT PRIMARY KEY, name VARCHAR(40), price DECIMAL(9, 2), added DATETIME,
                           area POLYGON, size ENUM('small', 'large'), extra JSON)"""
ROWS = f"{TABLE}; INSERT INTO t (id, name, price) VALUES (1, 'ann', 1), (2, '2', 2), (3, '3', 3)"
SECRET = "13800138000a"


def verify(view):
    return list(Verification(view, repair=False).differences())


@pytest.fixture(autouse=True)
def _no_daemon_to_wait_for(monkeypatch):
    monkeypatch.setattr("cdc.apply.views.verify.wait_for_changes_in_flight", lambda view: False)


@pytest.mark.parametrize("exists", [True, False])
def test_check_fails_where_every_document_would_and_changes_nothing(
    indexed, project, broker, search, index, exists
):
    shop = indexed(ROWS)
    if exists:
        shop.create_index({"name": {"type": "ip"}})
    shop.declare("name, price", {} if exists else {"name": "ip"})
    before = search.get("/_all").json()
    result = project.cdc("check")
    assert result.returncode != 0
    said = " ".join((result.stdout + result.stderr).split())
    assert "`name` is mapped as ip" in said
    assert "'ann'" not in said
    assert search.get("/_all").json() == before
    assert not count(search, index)


@pytest.mark.parametrize("limit", ["", "LIMIT 1"])
def test_one_bad_row_does_not_fail_check(indexed, limit):
    shop = indexed(ROWS)
    shop.declare(f"SELECT name, price FROM shop.t WHERE id = :id {limit}", {"name": "long", "price": "long"})
    assert shop.findings() == []


@pytest.mark.parametrize("sql", [TABLE, f"{TABLE}; INSERT INTO t (id) VALUES (1)"], ids=["no rows", "nulls"])
def test_check_goes_by_the_columns_type_where_it_has_no_values(indexed, sql):
    shop = indexed(sql)
    mapping = {"price": "long", "added": "long", "area": "geo_point", "size": "integer", "id": "object"}
    shop.declare(", ".join(mapping), mapping)
    (problem,) = shop.findings()
    assert all(f"`{name}`" in problem for name in mapping)
    mapping = {"name": "long", "cents": "long", "added": "date", "area": "geo_shape", "extra": "nested"}
    shop.declare("name, price * 100 AS cents, added, area, extra", mapping)
    assert shop.findings() == []


def test_check_refuses_a_column_that_a_strict_mapping_lacks_and_a_mapping_that_is_none(
    indexed, search, index
):
    shop = indexed(ROWS)
    shop.declare("name", {"name": "keywrd"})
    (problem,) = shop.findings()
    assert "keywrd" in problem
    shop.create_index({"name": {"type": "keyword"}}, dynamic="strict")
    shop.declare("name, price")
    (problem,) = shop.findings()
    assert "`price` is not in the mapping" in problem


def test_required_routing_is_refused_and_a_rebuild_is_the_way_out(indexed, project, open_view):
    shop = indexed(ROWS)
    shop.create_index(settings={"number_of_shards": 3}, _routing={"required": True})
    shop.declare("name")
    (problem,) = shop.findings()
    assert "requires routing" in problem
    for act in (verify, lambda view: view.refresh(["1"])):
        with pytest.raises(ConfigError, match="requires routing"):
            act(open_view())
    assert project.cdc("sync", "v", "--rebuild").returncode == 0
    assert (shop.findings(), verify(open_view())) == ([], [])


def test_documents_written_with_routing_are_not_called_equal(indexed, open_view, search, index):
    shop = indexed(ROWS)
    shop.create_index(settings={"number_of_shards": 5})
    shop.declare("name")
    for routing in "abc":
        search.put(f"/{index}/_doc/1?routing={routing}", json={"name": "old"}).raise_for_status()
    shop.written(1, 2, 3)
    assert count(search, index) > 3
    with pytest.raises(ConfigError, match="written with routing"):
        verify(open_view())
    (problem,) = shop.findings()
    assert "--rebuild" in problem


@pytest.mark.parametrize(
    ("made", "said"),
    [
        ({"mappings": {"_source": {"enabled": False}}}, "`_source` disabled"),
        ({"mappings": {"_source": {"excludes": ["name"]}}}, "only some fields"),
        ({"settings": {"default_pipeline": "cdc-test"}}, "ingest pipeline `cdc-test`"),
        ({"settings": {"final_pipeline": "cdc-test"}}, "ingest pipeline `cdc-test`"),
        ({"alias": {"filter": {"term": {"name": "ann"}}}}, "has a filter"),
        ({"alias": {"routing": "a"}}, "has routing"),
    ],
)
def test_an_index_that_cannot_be_judged_is_written_to_but_not_verified(
    indexed, open_view, search, index, made, said
):
    shop = indexed(ROWS)
    search.put("/_ingest/pipeline/cdc-test", json={"processors": []}).raise_for_status()
    body = {"aliases": {index: made.get("alias", {})}} | {key: made[key] for key in made.keys() - {"alias"}}
    search.put(f"/{index}_real", json=body).raise_for_status()
    shop.declare("name")
    assert open_view().refresh(["1", "2", "3"]) == {}
    with pytest.raises(ConfigError, match=said) as refusal:
        verify(open_view())
    assert refusal.value.hint
    assert shop.findings() == []
    assert any(said in each for each in shop.findings("advice"))


def test_a_search_that_misses_a_shard_is_an_outage(indexed, open_view, search, index):
    shop = indexed(ROWS)
    settings = {"number_of_shards": 2, "number_of_replicas": 0, "routing.allocation.total_shards_per_node": 1}
    search.put(f"/{index}?wait_for_active_shards=0", json={"settings": settings}).raise_for_status()
    wait_until(lambda: search.get(f"/{index}/_count").json().get("_shards", {}).get("successful") == 1)
    shop.declare("name")
    target = open_view().target
    for act in (lambda: list(target.stored_keys()), lambda: target.loss_on_sight(is_first=True)):
        with pytest.raises(OutageError, match="1 of 2 shards"):
            act()
    with pytest.raises(OutageError):
        target.fetch([str(key) for key in range(20)])


def test_a_search_that_timed_out_is_an_outage(indexed, project, search, http_target, open_view):
    shop, forward = indexed(ROWS), forwarding_to(search)
    shop.declare("name")
    shop.written(1)

    def late(request):
        reply = forward(request)
        return (
            Reply(200, json.loads(reply.body) | {"timed_out": True}) if "_search" in request.path else reply
        )

    http_target.default = late
    project.use(elasticsearch=http_target)
    with pytest.raises(OutageError, match="before it was complete"):
        list(open_view().target.stored_keys())


@pytest.mark.parametrize("status", [200, 400])
def test_a_refresh_that_failed_on_a_shard_is_an_outage(
    status, indexed, project, search, http_target, open_view
):
    shop, forward = indexed(ROWS), forwarding_to(search)
    shop.declare("name")
    shop.written(1)
    failed = Reply(status, {"_shards": {"total": 2, "successful": 1, "failed": 1}})
    http_target.default = lambda request: failed if "_refresh" in request.path else forward(request)
    project.use(elasticsearch=http_target)
    with pytest.raises(OutageError, match="1 of the index's shards failed"):
        open_view().target.make_visible()


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *(({"type": kind}, SECRET) for kind in ("long", "date", "boolean", "ip", "geo_point", "geo_shape")),
        ({"type": "object"}, SECRET),
        ({"type": "keyword"}, SECRET * 3000),
        ({"dynamic": "strict", "properties": {}}, {SECRET: 1}),
        ({"properties": {SECRET: {"type": "long"}}}, {SECRET: "a"}),
        ({"properties": {SECRET: {"type": "long"}}}, {f"{SECRET}.{SECRET}": 1}),
    ],
    ids=lambda each: str(each)[:30],
)
def test_a_refusal_names_the_field_and_nothing_from_the_row(indexed, open_view, field, value):
    shop = indexed(ROWS)
    shop.server.execute(f"UPDATE {shop.database}.t SET extra = %s", [json.dumps(value)])
    shop.create_index({"extra": field})
    shop.declare("extra")
    reason = open_view().refresh(["1"])["1"]
    assert "`extra`" in reason
    assert "_exception" in reason
    assert SECRET[:6] not in reason


def test_a_refused_value_reaches_no_log_state_status_or_dead_letter(indexed, project, broker):
    shop = indexed(TABLE)
    shop.declare("name", {"name": "long"})
    daemon = project.start()
    shop.execute(f"INSERT INTO t (id, name) VALUES (1, '{SECRET}')")
    (reason,) = take_dead_letters(project, broker, 1).values()
    wait_until(lambda: "`name`" in daemon.get("/status.json").text)
    status = daemon.get("/status.json").text
    daemon.stop()
    state = "".join(path.read_text() for path in (project.path / "state").rglob("errors-*.json"))
    for text in (reason, status, daemon.log, state):
        assert "`name`" in text
        assert SECRET not in text
