"""Servers that cannot be run here. A front server takes their form of request, and turns it into
OpenSearch's: it refuses a mapping type where they do, and demands one where they do.
"""

import json
import re

import httpx
import pytest

from cdc.apply.views.backfill import backfill
from cdc.apply.views.checks import check_view
from cdc.apply.views.verify import Verification
from cdc.errors import ConfigError
from cdc.sandbox import OpenSearch
from tests.apply.catalogue import count
from tests.apply.test_search_views import forwarding_to
from tests.support.http_target import Reply

pytest_plugins = ["tests.apply.indexed"]


def posing_as(version, search, index, mapping_type):
    forward = forwarding_to(search)

    def answer(request):
        parts = request.path.strip("/").split("/")
        if parts == [""]:
            return Reply(200, {"version": {"number": version}})
        if not mapping_type:
            assert b'"_type"' not in request.body
            return forward(request)
        if parts == [index] and request.method == "PUT":
            body = json.loads(request.body)
            request = request._replace(body=json.dumps(body | {"mappings": body["mappings"][mapping_type]}))
        elif {"_bulk", "_mapping"} & set(parts):
            assert mapping_type in parts, request.target
        reply = forward(request._replace(target=request.target.replace(f"/{mapping_type}", "", 1)))
        if parts == [index] and request.method == "GET" and index in json.loads(reply.body):
            described = json.loads(reply.body)[index]
            typed = {"_default_": {}, mapping_type: described["mappings"]}
            return Reply(200, {index: described | {"mappings": typed}})
        return reply

    return answer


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


@pytest.mark.parametrize(
    ("version", "existing_type", "used_type"),
    [
        ("5.6.8", None, "docs"),
        ("5.6.8", "skus", "skus"),
        ("6.8.23", None, "docs"),
        ("7.17.0", None, None),
        ("9.0.0", None, None),
    ],
)
def test_mapping_types_are_used_only_where_the_server_has_them(
    catalogue, project, search, index, http_target, open_view, version, existing_type, used_type
):
    if existing_type:
        search.put(f"/{index}").raise_for_status()
    http_target.default = posing_as(version, search, index, used_type)
    project.use(elasticsearch=http_target)
    shop = catalogue()
    shop.declare_view(f'index = "{index}"\nmapping_type = "docs"')
    fill_and_verify(shop, open_view(), search, index)
    assert {request.path for request in http_target.requests if "_bulk" in request.path} == {
        f"/{index}/{used_type}/_bulk" if used_type else f"/{index}/_bulk"
    }


def test_opensearch_3(catalogue, project, open_view):
    with OpenSearch(3) as server, httpx.Client(base_url=server.url, trust_env=False, timeout=60) as search:
        project.use(elasticsearch=server)
        shop = catalogue()
        shop.declare_view('index = "product"')
        fill_and_verify(shop, open_view(), search, "product")
        assert project.cdc("sync", "product", "--rebuild").returncode == 0
        assert count(search, "product") == 2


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
