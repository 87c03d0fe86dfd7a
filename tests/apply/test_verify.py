import json
import re
import threading

import httpx
import pytest

from cdc.apply.views.verify import Verification
from tests.apply.catalogue import count, document, wait_for_json
from tests.support.waiting import wait_for_value


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_what_was_changed_deleted_and_added_behind_our_back_is_found_and_mended(
    catalogue, project, broker, cache, search, index
):
    shop = catalogue(6000)  # more than one page of a scroll
    shop.declare_view('redis = "p:{id}"', name="cached")
    shop.declare_view(f'index = "{index}"', name="indexed")
    assert project.cdc("sync").returncode == 0
    cache.mset({"p:1": '[{"name":"forged\\n","price":9.5}]', "p:9999": '[{"name":"ghost"}]', "other": "kept"})
    cache.delete("p:2")
    search.put(f"/{index}/_doc/1", json={"name": "product 1", "price": 1, "note": "x"}).raise_for_status()
    search.put(f"/{index}/_doc/9999", json={"name": "ghost"}).raise_for_status()
    search.put(f"/{index}/_doc/no-number", json={"name": "ghost"}).raise_for_status()
    search.delete(f"/{index}/_doc/2").raise_for_status()

    listed = project.cdc("verify", "cached")
    assert listed.returncode == 1
    assert listed.stdout.splitlines() == [
        "cached: stale 1",
        '    [0].name: found "forged\\n", expected "product 1"',
        "cached: missing 2",
        "cached: extra 9999: this view did not write it, so only --adopt removes it",
        "cached: 6,001 keys checked, 1 extra, 1 missing, 1 stale",
    ]
    assert cache.get("p:2") is None

    repaired = project.cdc("verify", "--json", "--repair", "--adopt")
    assert repaired.returncode == 0
    differences = {(each["view"], each["key"]): each for each in lines(repaired) if "key" in each}
    kinds = {"1": "stale", "2": "missing", "9999": "extra"}
    assert {name: (each["kind"], each["repaired"]) for name, each in differences.items()} == {
        (view, key): (kind, True) for view in ("cached", "indexed") for key, kind in kinds.items()
    } | {("indexed", "no-number"): ("extra", True)}
    assert differences["indexed", "1"]["fields"] == {
        "price": {"expected": 9.5, "found": 1},
        "note": {"found": "x"},
    }
    assert lines(repaired)[-1] == {
        "view": "indexed", "kind": "summary", "checked": 6002,
        "missing": 1, "stale": 1, "extra": 2, "unfit": 0, "remaining": 0,
        "written": 2, "removed": 2, "foreign": 0,
    }  # fmt: skip
    assert cache.mget("p:1", "p:9999", "other") == ['[{"name":"product 1","price":9.50}]', "[]", "kept"]
    assert [document(search, index, key) for key in (2, 9999)] == [{"name": "product 2", "price": 9.5}, None]
    assert count(search, index) == 6000


def test_a_view_whose_entries_may_be_absent_is_held_only_to_those_that_are_there(
    catalogue, cache, open_view, monkeypatch
):
    monkeypatch.setattr("cdc.apply.views.verify.wait_for_changes_in_flight", lambda view: False)
    shop = catalogue()
    for keys in ("ttl = 60", "on_demand = true"):
        shop.declare_view(f'redis = "p:{{id}}"\nshape = "value"\n{keys}', "name")
        cache.mset({"p:1": "product 1", "p:2": "old", "p:9": "gone"})
        found = Verification(open_view(adopts=True), repair=True).differences()
        assert sorted((each.key, each.kind, each.repaired) for each in found) == [
            ("2", "stale", True),
            ("9", "extra", True),
        ]


@pytest.mark.parametrize(
    ("stored", "is_equal"),
    [
        ('{"n": 12345678901234567890.10, "flag": 1.0}', True),
        ('{"n": 12345678901234567890.11, "flag": 1}', False),
        ('{"n": 12345678901234567890.1, "flag": true}', False),
    ],
)
def test_numbers_are_compared_exactly(catalogue, project, cache, stored, is_equal):
    catalogue(1).declare_view('redis = "p:{id}"\nshape = "row"', "12345678901234567890.1 AS n, 1 AS flag")
    cache.set("p:1", stored)
    assert ("all equal" in project.cdc("verify").stdout) == is_equal


def test_writes_in_flight_raise_no_alarm_and_hide_no_drift(catalogue, project, broker, cache):
    shop = catalogue(200)
    shop.declare_view('redis = "p:{id}"\nshape = "row"', "views")
    capture = project.start("--only", "capture")
    project.start("--only", "apply").wait_for_log('"filled"')
    cache.set("p:200", '{"views":-1}')
    stop = threading.Event()

    def write():
        while not stop.wait(0.02):
            shop.execute("UPDATE product SET views = 1 - views WHERE id <= 100")

    # Capture is behind for longer than verify would wait for a batch in a worker's hands.
    capture.freeze()
    shop.execute(
        "UPDATE product SET views = 5 WHERE id BETWEEN 101 AND 150; DELETE FROM product WHERE id = 151"
    )
    writer = threading.Thread(target=write)
    writer.start()
    threading.Timer(5, capture.thaw).start()
    try:
        verified = project.cdc("verify", "--json")
    finally:
        stop.set()
        writer.join()
    assert [(each["kind"], each.get("key")) for each in lines(verified)] == [
        ("stale", "200"),
        ("summary", None),
    ]


def test_the_daemon_verifies_on_a_schedule_and_exports_the_drift(catalogue, project, broker, cache):
    catalogue().declare_view('redis = "p:{id}"', "name")
    project.configure(verify={"every": "500ms", "repair": True})
    daemon = project.start()
    daemon.wait_for_log('"verified"')
    cache.mset({"p:1": '[{"name":"forged"}]', "p:404": '{"theirs":1}'})

    def drift():
        return re.search(r'cdc_view_drift\{kind="stale",view="product"\} (\S+)', daemon.get("/metrics").text)[
            1
        ]

    wait_for_value(drift, "1.0")
    wait_for_json(cache, "p:1", [{"name": "product 1"}])
    wait_for_value(drift, "0.0")
    assert "Drift in the view `product`: 1 entries differed from MySQL, and 0 still do." in daemon.log
    assert 'cdc_view_drift{kind="foreign",view="product"} 1.0' in daemon.get("/metrics").text
    assert cache.exists("p:404")


def test_the_manager_routes_need_the_token(catalogue, project, broker, search, index):
    catalogue().declare_view(f'index = "{index}"')
    daemon = project.start()
    daemon.wait_for_log('"filled"')
    assert daemon.get("/manager/importAll", headers={"Authorization": "Bearer x"}).status_code == 404

    daemon = project.start("--only", "apply", env={"CDC_HTTP__TOKEN": "s3cret"})
    search.delete(f"/{index}/_doc/1").raise_for_status()
    search.put(f"/{index}/_doc/404", json={}).raise_for_status()
    for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": "Bearer é".encode()}):
        assert daemon.get("/manager/importAll", headers=headers).status_code == 401
    assert document(search, index, 1) is None

    token = {"Authorization": "Bearer s3cret"}
    assert daemon.get("/manager/create", headers=token).json()["flag"] is True
    imported = httpx.post(
        f"{daemon.url}/manager/importAll", headers=token, trust_env=False, timeout=60
    ).json()
    assert (imported["flag"], imported["code"]) == (True, 20000)
    assert [document(search, index, key) is None for key in (1, 404)] == [False, True]
