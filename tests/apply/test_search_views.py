"""What is particular to an index: versions, mappings, and a server that pushes back."""

import json
import time
import tracemalloc
from datetime import UTC, datetime

import httpx
import pytest

from cdc.apply.search import target as target_module
from cdc.apply.search.documents import attributes_in
from cdc.apply.search.values import date_writer
from cdc.apply.views.paging import KeyPage
from cdc.apply.views.verify import compare
from cdc.errors import ConfigError, OutageError
from tests.apply.catalogue import count, document
from tests.support.http_target import HttpTarget, Reply
from tests.support.waiting import wait_until

MILLISECONDS = int(datetime(2027, 1, 2, 8, tzinfo=UTC).timestamp() * 1000)


def forwarding_to(search):
    def forward(request):
        headers = {"Content-Type": request.headers["Content-Type"]}
        reply = search.request(request.method, request.target, content=request.body, headers=headers)
        return Reply(reply.status_code, reply.content)

    return forward


def test_a_stored_version_from_the_future_is_overtaken(catalogue, search, index, open_view):
    catalogue().declare_view(f'index = "{index}"', "name")
    view = open_view()
    view.refresh(["1"])
    tomorrow = int((time.time() + 86400) * 1e6)
    for key in ("1", "404"):
        search.put(
            f"/{index}/_doc/{key}?version={tomorrow}&version_type=external", json={}
        ).raise_for_status()
    assert view.refresh(["1", "404"]) == {}
    assert [document(search, index, key) for key in ("1", "404")] == [{"name": "product 1"}, None]


def test_a_write_that_comes_after_the_deletion_is_forgotten_does_not_revive_the_document(
    catalogue, search, index, open_view, monkeypatch
):
    monkeypatch.setattr(target_module, "_TOMBSTONES_TRUSTED_SECONDS", 0)
    shop = catalogue()
    shop.declare_view(f'index = "{index}"\nsettings = {{ gc_deletes = "0s" }}')
    slow = open_view()
    read = slow.entries

    def is_forgotten():
        search.put(f"/{index}/_doc/1?version=1&version_type=external", json={})
        search.post(f"/{index}/_refresh")
        return search.delete(f"/{index}/_doc/1?version=2&version_type=external").status_code == 200

    def read_and_be_overtaken(*arguments):
        entries, slow.entries = read(*arguments), read
        shop.execute("DELETE FROM product WHERE id = 1")
        open_view().refresh(["1"])
        wait_until(is_forgotten)
        return entries

    slow.entries = read_and_be_overtaken
    slow.refresh(["1"])
    assert document(search, index, 1) is None


def test_an_index_that_a_write_made_by_accident_is_made_again_properly(catalogue, search, index, open_view):
    catalogue().declare_view(f'index = "{index}"\nmapping = {{ name = "keyword" }}')
    view = open_view()
    read = view.entries

    def delete_the_index_and_read(*arguments):
        view.entries = read
        search.delete(f"/{index}").raise_for_status()
        return read(*arguments)

    view.entries = delete_the_index_and_read
    view.refresh(["1"])
    assert search.mapping(index)["properties"]["name"] == {"type": "keyword"}
    assert document(search, index, 1)


def test_dates_are_written_as_an_existing_mapping_wants_them(catalogue, search, index, open_view):
    year = "yyyy" if search.mapping_type else "uuuu"  # Joda's patterns, until Elasticsearch 7
    # For each format, what becomes of a DATETIME and of epoch milliseconds.
    formats = {
        None: ("2027-01-02T08:00:00.000Z", MILLISECONDS),
        "yyyy-MM-dd HH:mm:ss": ("2027-01-02 08:00:00",) * 2,
        "yyyy-MM-dd HH:mm:ss||epoch_millis": ("2027-01-02 08:00:00", MILLISECONDS),
        "epoch_millis": (MILLISECONDS,) * 2,
        "epoch_second": (MILLISECONDS // 1000,) * 2,
        "date_optional_time": ("2027-01-02T08:00:00.000Z",) * 2,
        "basic_date_time": ("20270102T080000.000Z",) * 2,
        "strict_date_hour_minute_second": ("2027-01-02T08:00:00",) * 2,
        f"dd/MM/{year}'T'HH:mm:ss.SSSZ": ("02/01/2027T08:00:00.000+0000",) * 2,
    }
    fields, columns, expected = {}, [], {}
    for number, (pattern, values) in enumerate(formats.items()):
        for name, sql, value in zip(
            (f"text{number}", f"ms{number}"), ("added", MILLISECONDS), values, strict=True
        ):
            fields[name] = {"type": "date"} | ({"format": pattern} if pattern else {})
            columns.append(f"{sql} AS {name}")
            expected[name] = value
    search.put(f"/{index}", json={"mappings": {"properties": fields}}).raise_for_status()
    catalogue().declare_view(f'index = "{index}"', ", ".join(columns))
    view = open_view()
    assert view.refresh(["1"]) == {}
    assert document(search, index, 1) == expected
    assert compare(open_view(), KeyPage(["1"])) == ({}, ["1"])
    search.post(f"/{index}/_refresh")
    request = {"size": 0, "aggs": {name: {"max": {"field": name}} for name in fields}}
    understood = search.post(f"/{index}/_search", json=request).json()["aggregations"]
    assert {each["value"] for each in understood.values()} == {MILLISECONDS}


@pytest.mark.parametrize(
    ("pattern", "value", "written"),
    [
        ("d.M.yy '%d' H", "2007-01-02 08:00:00", "2.1.07 %d 8"),
        ("HH:mm[:ss.SS]", "2027-01-02T08:00:01.987+08:00", "00:00:01.98"),
        ("EEE yyyy", "2027-01-02", "2027-01-02"),
        ("EEE yyyy", "0000-00-00 00:00:00", None),
        ("yyyy", "soon", "soon"),
        ("yyyy", 10**30, 10**30),
    ],
)
def test_a_time_is_put_in_its_format_or_left_to_the_server(pattern, value, written):
    assert date_writer({"format": pattern})(value) == written


def test_a_document_that_is_only_spelt_differently_is_no_difference(catalogue, search, index, open_view):
    catalogue().declare_view(f'index = "{index}"')
    search.put(f"/{index}/_doc/1", json={"price": 9.5, "name": "product 1"}).raise_for_status()
    assert compare(open_view(), KeyPage(["1"])) == ({}, ["1"])


@pytest.mark.parametrize("source", [rb'{"name":"half \ud83d"}', b'{/* old */"name":"a"}'])
def test_a_stored_document_that_is_not_valid_json_is_stale_and_hides_no_other(
    catalogue, search, index, open_view, source
):
    catalogue(5).declare_view(f'index = "{index}"')
    view, keys = open_view(), list("12345")
    view.refresh(keys[:-1])
    headers = {"Content-Type": "application/json"}
    search.put(f"/{index}/_doc/2", content=source, headers=headers).raise_for_status()
    differences = compare(view, KeyPage(keys)).differences
    assert {key: each.kind for key, each in differences.items()} == {"2": "stale", "5": "missing"}
    view.refresh(differences)
    assert not compare(view, KeyPage(keys)).differences


def test_items_answered_429_are_sent_again_alone(catalogue, project, search, index, http_target, open_view):
    forward, bulks = forwarding_to(search), []

    def overloaded(request):
        if not request.path.endswith("_bulk"):
            return forward(request)
        lines = request.body.splitlines(keepends=True)
        bulks.append(len(lines) // 2)
        if len(bulks) == 2:
            return Reply(429, {"error": {"type": "circuit_breaking_exception"}})
        first = json.loads(forward(request._replace(body=b"".join(lines[:2]))).body)["items"]
        refused = {"index": {"status": 429, "error": {"type": "es_rejected_execution_exception"}}}
        return Reply(200, {"errors": bulks[-1] > 1, "items": first + [refused] * (bulks[-1] - 1)})

    http_target.default = overloaded
    project.use(elasticsearch=http_target)
    catalogue().declare_view(f'index = "{index}"')
    assert open_view().refresh(["1", "2", "3"]) == {}
    assert bulks == [3, 2, 2, 1]
    assert count(search, index) == 3


def test_a_request_that_is_too_large_is_halved(catalogue, project, search, index, http_target, open_view):
    forward = forwarding_to(search)
    http_target.default = lambda request: 413 if len(request.body) > 500 else forward(request)
    project.use(elasticsearch=http_target)
    catalogue(8).declare_view(f'index = "{index}"', "REPEAT(name, IF(id = 5, 100, 1)) AS name")
    rejected = open_view().refresh(map(str, range(1, 9)))
    assert list(rejected) == ["5"]
    assert "too large" in rejected["5"]
    assert count(search, index) == 7


def test_a_page_over_the_request_limit_goes_in_parts(
    catalogue, project, search, index, http_target, open_view
):
    http_target.default = forwarding_to(search)
    project.use(elasticsearch=http_target)
    keys = f'index = "{index}"\nmapping = {{ text = {{ type = "text", index = false }} }}'
    catalogue(12).declare_view(keys, "REPEAT('x', 1000000) AS text")
    assert open_view().refresh(map(str, range(1, 13))) == {}
    assert max(len(request.body) for request in http_target.requests) <= 5 << 20
    assert count(search, index) == 12


@pytest.mark.parametrize(
    "odd", ["12", None, "", "007", "-0", "+1", "1,2", " 1", "1_0", "１", "1e3", "1" * 20]
)
def test_only_text_that_spells_a_long_becomes_a_number_whatever_its_neighbours(
    catalogue, index, open_view, odd
):
    shop = catalogue()
    shop.execute("UPDATE product SET name = IF(id = 1, '1148477873158365001', '-3')")
    shop.mysql.execute(f"UPDATE {shop.database}.product SET name = %s WHERE id = 2", [odd])
    shop.declare_view(f'index = "{index}"\nnumbers = ["name"]', "name")
    entries = open_view().entries(KeyPage(["1", "2", "3"]), {})
    assert [json.loads(entries[key])["name"] for key in "123"] == [
        1148477873158365001,
        12 if odd == "12" else odd,
        -3,
    ]


@pytest.mark.parametrize("field", ["parts", "spec"])
@pytest.mark.parametrize("kind", ["TEXT", "JSON"])
def test_attributes_are_added_or_take_their_columns_place(catalogue, index, open_view, field, kind):
    shop = catalogue(4)
    shop.execute(f"""
        ALTER TABLE product ADD spec {kind};
        UPDATE product SET spec = ELT(id, '{{"a.b": 1}}', NULL, '[1]', '{{"a.b": 1}}')
    """)
    shop.declare_view(f'index = "{index}"\nattributes = {{ {field} = "spec" }}', "spec, id")
    entries = open_view().entries(KeyPage(["1", "2", "3", "4"]), {})
    good = {"spec": '{"a.b": 1}' if kind == "TEXT" else {"a.b": 1}} | {field: {"a_b": "1"}}
    assert list(map(json.loads, entries.values())) == [
        good | {"id": 1},
        {"spec": None, "id": 2},
        {"id": 3},
        good | {"id": 4},
    ]


def test_few_attributes_are_remembered_however_many_differ():
    tracemalloc.start()
    try:
        for number in range(2000):
            assert attributes_in(b"{a: '%010000d'}" % number) == b'{"a":"%010000d"}' % number
        assert tracemalloc.get_traced_memory()[1] < 6 << 20
    finally:
        tracemalloc.stop()


def test_a_key_with_two_rows_is_refused_alone(catalogue, index, open_view):
    shop = catalogue()
    shop.execute("INSERT INTO tag VALUES (1, 'a'), (2, 'b'), (2, 'c')")
    shop.declare(f"""
        [view.tag]
        table = "shop.tag"
        key = "product_id"
        index = "{index}"
        query = "SELECT tag FROM shop.tag WHERE product_id = :product_id"
    """)
    rejected = {}
    assert open_view().entries(KeyPage(["1", "2", "3"]), rejected) == {"1": b'{"tag":"a"}', "3": None}
    assert rejected == {"2": "the query gave 2 rows, and a document is one"}


@pytest.mark.parametrize("harm", ["_settings", "_close"])
def test_a_blocked_or_closed_index_is_an_outage(catalogue, search, index, open_view, harm):
    catalogue().declare_view(f'index = "{index}"')
    view = open_view()
    view.refresh(["1"])
    if harm == "_close":
        search.post(f"/{index}/_close").raise_for_status()
    else:
        search.put(f"/{index}/_settings", json={"blocks.write": True}).raise_for_status()
    with pytest.raises(OutageError):
        view.refresh(["2"])
    if harm == "_close":
        search.post(f"/{index}/_open").raise_for_status()
    else:
        search.put(f"/{index}/_settings", json={"blocks.write": False}).raise_for_status()
    assert view.refresh(["2"]) == {}
    assert count(search, index) == 2


def test_tls_and_both_kinds_of_credentials(
    catalogue, project, search, index, certificates, cleanup, open_view
):
    """OpenSearch is built here without its security plugin, so a front server checks the credentials."""
    front = HttpTarget(tls=certificates.server_context())
    cleanup.callback(front.close)
    accepted = ("ApiKey a2V5", httpx.BasicAuth("elastic", "p@ss/#")._auth_header)
    forward = forwarding_to(search)
    front.default = lambda request: forward(request) if request.headers["Authorization"] in accepted else 401
    catalogue().declare_view(f'index = "{index}"')

    def connect(credentials="", **keys):
        project.configure(elasticsearch=None)
        url = front.url.replace("//", f"//{credentials}")
        project.configure(elasticsearch={"url": url, "ca_file": certificates.ca, **keys})
        return open_view()

    connect("elastic:p@ss/#@").refresh(["1"])
    connect(api_key="a2V5").refresh(["2"])
    assert count(search, index) == 2
    with pytest.raises(ConfigError, match="401") as refusal:
        connect("elastic:p@ss@").probe()
    assert "p@ss" not in refusal.value.message
    with pytest.raises(ConfigError, match="certificate"):
        connect(api_key="a2V5", ca_file=certificates.other_ca).probe()
