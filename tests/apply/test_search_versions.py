"""Each other search server, for real, and those that cannot be run here, through a front server."""

import json
import re

import pytest

from cdc.apply.search.geojson import from_well_known_text
from cdc.apply.views.backfill import backfill
from cdc.apply.views.checks import check_view
from cdc.apply.views.verify import Verification
from cdc.errors import ConfigError
from tests.apply.catalogue import count, document
from tests.apply.test_search_views import forwarding_to
from tests.support.http_target import Reply
from tests.support.search import SEARCH_SERVERS, SearchClient

pytest_plugins = ["tests.apply.indexed"]


def fill_and_verify(shop, view, search, index):
    view.probe()
    assert view.target.loss() or view.target.loss_on_sight(is_first=True)
    view.target.note_backfill()
    list(backfill(view, remove_extras=False))
    shop.execute("DELETE FROM product WHERE id = 1")
    assert [(each.key, each.repaired) for each in Verification(view, repair=True).differences()] == [
        ("1", True)
    ]
    assert count(search, index) == 2


@pytest.fixture(autouse=True)
def _no_daemon_to_wait_for(monkeypatch):
    monkeypatch.setattr("cdc.apply.views.verify.wait_for_changes_in_flight", lambda view: False)


@pytest.mark.parametrize("server_name", [name for name in SEARCH_SERVERS if name != "opensearch-2"])
def test_each_other_server_keeps_a_view_equal_to_mysql(catalogue, project, open_view, cleanup, server_name):
    """Where the server has security, the account has only the documented privileges."""
    kind, version = SEARCH_SERVERS[server_name]
    is_secured = version in ("7", "8", "9")
    server = cleanup.enter_context(kind(version, secured=True) if is_secured else kind(version))
    search, index = cleanup.enter_context(SearchClient(server, mapping_type="docs")), "cdc_product"
    project.use(elasticsearch=server.least_url if is_secured else server)
    shop = catalogue()
    name = '{ type = "text", analyzer = ["ik_smart", "simple"] }'
    keys = f'mapping_type = "docs"\nmapping = {{ name = {name}, views = "byte", at = "date" }}'
    shop.declare_view(f'index = "{index}"\n{keys}', "name, added, views, 1500.000 AS at")
    view = open_view()
    assert not [each for each in check_view(view) if each.level == "problem"]
    fill_and_verify(shop, view, search, index)
    assert search.mapping(index)["properties"]["name"]["analyzer"] == "simple"

    # A version from the future is overtaken, and a refusal holds up only its key and quotes no value.
    search.put(f"/{index}/_doc/2?version={2**62}&version_type=external", json={}).raise_for_status()
    shop.execute("UPDATE product SET views = IF(id = 3, 987654, 7)")
    ((key, reason),) = view.refresh(["2", "3"]).items()
    assert (key, "`views`" in reason, "987654" in reason) == ("3", True, False)
    expected = {"name": "product 2", "added": "2027-01-02T08:00:00.000Z", "views": 7, "at": 1500}
    assert document(search, index, 2) == expected

    shop.execute("UPDATE product SET views = 7")
    project.cdc("sync", "product", "--rebuild", check=True)
    (rebuilt,) = search.get(f"/{index}").json()
    assert (rebuilt != index, count(search, index), document(search, index, 2)) == (True, 2, expected)
    view = open_view()
    assert view.target.loss() is None
    search.delete(f"/{rebuilt}").raise_for_status()
    assert view.target.loss()

    if is_secured:
        shop.declare_view('index = "not_granted"')
        with pytest.raises(ConfigError, match="403") as refusal:
            open_view().refresh(["2"])
        assert "`manage`, `read` and `write`" in refusal.value.hint

    if search.mapping_type:
        # An index that exists keeps its mapping type, and its `_meta` when a field is added.
        search.put("/older", json={"mappings": {"_meta": {"owner": "shop"}}}).raise_for_status()
        shape = "ST_GeomFromText('POLYGON((0 0, 2 0, 2 2, 0 0))') AS shape"
        shop.declare_view('index = "older"\nmapping_type = "other"\nmapping.shape = "geo_shape"', shape)
        assert open_view().refresh(["2"]) == {}
        assert list(search.get("/older").json()["older"]["mappings"]) == ["docs"]
        assert search.mapping("older")["_meta"]["owner"] == "shop"
        search.post("/older/_refresh")
        inside = {"geo_shape": {"shape": {"shape": {"type": "point", "coordinates": [1.5, 0.5]}}}}
        assert search.post("/older/_count", json={"query": inside}).json()["count"] == 1


@pytest.mark.parametrize(
    ("text", "shape"),
    [
        ("POINT (1.5 -2)", {"type": "Point", "coordinates": [1.5, -2]}),
        ("MULTIPOINT (1 2, 3 4)", {"type": "MultiPoint", "coordinates": [[1, 2], [3, 4]]}),
        (
            "GEOMETRYCOLLECTION (LINESTRING (1 2, 3 4), GEOMETRYCOLLECTION EMPTY)",
            {
                "type": "GeometryCollection",
                "geometries": [{"type": "LineString", "coordinates": [[1, 2], [3, 4]]}],
            },
        ),
        *((text, text) for text in ("", "POINT (1 2", "POINT (1 2))", "CIRCLE (1 2)", "POINT (. .)")),
    ],
)
def test_well_known_text_becomes_geojson_or_is_left_to_the_server(text, shape):
    assert from_well_known_text(text) == shape


def test_a_server_that_gives_no_uuid(catalogue, project, search, index, http_target, open_view):
    """As Elastic's serverless service, which also decides on shards and replicas itself."""
    forward = forwarding_to(search)

    def serverless(request):
        if request.path == "/":
            return Reply(200, {"version": {"number": "8.11.0", "build_flavor": "serverless"}})
        assert b"number_of" not in request.body
        reply = forward(request)
        if request.path.endswith("index.uuid"):
            return Reply(200, {})
        if request.method == "GET" and request.path == f"/{index}" and reply.status == 200:
            return Reply(200, {index: json.loads(reply.body)[index] | {"settings": {"index": {}}}})
        return reply

    http_target.default = serverless
    project.use(elasticsearch=http_target)
    shop = catalogue()
    shop.declare_view(f'index = "{index}"')
    view = open_view()
    fill_and_verify(shop, view, search, index)
    assert view.target.loss() is None
    search.delete(f"/{index}").raise_for_status()
    assert view.target.loss()
    assert not [each for each in check_view(view) if each.level == "problem"]


# OpenSearch is built without its security plugin.
# The action of each request, and whether the cluster's privileges or the index's decide on it.
ACTIONS = [
    ("GET /$", "cluster:monitor/main", "cluster"),
    ("POST /_analyze", "cluster:admin/analyze", "cluster"),
    ("POST /_aliases", "indices:admin/aliases", "composite"),
    ("POST /_search/scroll", "indices:data/read/scroll", "composite"),
    ("DELETE /_search/scroll", "indices:data/read/scroll/clear", "composite"),
    ("POST /[^_].*/_bulk", "indices:data/write/bulk", "composite"),
    ("POST /[^_].*/_mget", "indices:data/read/mget", "composite"),
    ("POST /[^_].*/_(search|count)", "indices:data/read/search", "index"),
    ("GET /[^_].*/_settings", "indices:monitor/settings/get", "index"),
    (r"(GET|PUT|DELETE|POST) /[^_][^/]*(/_mapping|/_refresh)?$", "indices:admin/", "index"),
]
COMPOSITE_OPS = {
    f"indices:{each}" for each in ("admin/aliases", "data/read/scroll", "data/write/bulk", "data/read/mget")
}


def with_privileges(search, index, composite_ops):
    """An account with `monitor` on the cluster, and `manage`, `read` and `write` on INDEX*."""
    forward = forwarding_to(search)

    def answer(request):
        line = f"{request.method} {request.path}"
        action, level = next((action, level) for form, action, level in ACTIONS if re.match(form, line))
        names = request.path.split("/")[1].split(",")
        on_our_indexes = all(name.startswith((index, "_")) for name in names)
        allowed = {"cluster": action.startswith("cluster:monitor/"), "index": on_our_indexes}
        if allowed.get(level, on_our_indexes and action in composite_ops):
            return forward(request)
        return Reply(
            403, {"error": {"type": "security_exception", "reason": f"no permissions for [{action}]"}}
        )

    return answer


def test_the_documented_privileges_are_enough_even_to_choose_an_analyzer(
    indexed, project, search, index, http_target, open_view
):
    http_target.default = with_privileges(search, index, COMPOSITE_OPS)
    project.use(elasticsearch=http_target)
    shop = indexed("CREATE TABLE t (id INT PRIMARY KEY, name TEXT); INSERT INTO t VALUES (1, 'a')")
    name = {"type": "text", "analyzer": ["ik_smart", "cjk", "standard"]}
    shop.declare("name", {"name": name})
    shop.written(1)
    assert shop.mapping()["properties"]["name"]["analyzer"] == "cjk"
    assert project.cdc("sync", "v", "--rebuild").returncode == 0
    assert list(Verification(open_view(), repair=True).differences()) == []
    assert shop.findings() == []
    shop.declare("id AS name, name AS place", {"place": "geo_shape"})
    (problem,) = shop.findings()
    assert "`place`" in problem
    assert len(search.get(f"/{index}*").json()) == 1


def test_an_account_without_opensearchs_composite_operations_is_told_of_them(
    catalogue, project, search, index, http_target, open_view
):
    http_target.default = with_privileges(search, index, set())
    project.use(elasticsearch=http_target)
    catalogue().declare_view(f'index = "{index}"')
    view = open_view()
    (problem,) = (each for each in check_view(view) if each.level == "problem")
    assert "cluster_composite_ops" in problem.fix
    with pytest.raises(ConfigError) as refusal:
        view.refresh(["1"])
    assert "cluster_composite_ops" in refusal.value.hint
