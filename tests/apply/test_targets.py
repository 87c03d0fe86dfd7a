"""The contract that every target keeps. A new kind of target adds itself to `DESTINATIONS`."""

import fcntl
import json
import threading
from typing import NamedTuple

import pytest

from cdc.apply.views.backfill import backfill
from cdc.apply.views.verify import Verification
from tests.apply.redis_groups import cluster, cluster_node
from tests.support.waiting import wait_until

ODD_KEYS = [
    "all",
    "x' OR '1'='1",
    '"',
    "100%",
    "a/b",
    "..",
    "a b",
    "华为",
    "\\",
    "*",
    "{a}",
    "a}b",
    "{}",
    "😀",
]


class Destination(NamedTuple):
    keys: str  # of the view's section
    empty: object  # a function that takes everything away behind the view's back
    name_of: object = lambda entry: json.loads(entry)["name"]  # the row's `name`, from a stored entry


def one_redis(request, project):
    project.use(redis=request.getfixturevalue("redis_server"))
    return Destination('redis = "item:{id}"\nshape = "row"', request.getfixturevalue("cache").flushall)


def redis_cluster(request, project):
    client = request.getfixturevalue("cluster_client")
    client.flushall()
    project.configure(redis={"url": f"redis://{client.get_primaries()[0].name}", "cluster": True})
    return Destination('redis = "item:{id}"\nshape = "row"', client.flushall)


def hashes_in_a_cluster(request, project):
    return redis_cluster(request, project)._replace(keys='redis = "item:{id}"\nshape = "hash"')


def one_set_in_a_cluster(request, project):
    keys = 'redis = "items"\nshape = "set"'
    return Destination(keys, redis_cluster(request, project).empty, lambda entry: json.loads(entry)[0])


def search_index(request, project):
    project.use(elasticsearch=request.getfixturevalue("opensearch"))
    index, search = request.getfixturevalue("index"), request.getfixturevalue("search")
    return Destination(
        f'index = "{index}"\nmapping = {{ name = "keyword" }}', lambda: search.delete(f"/{index}")
    )


def routed_index(request, project):
    plain = search_index(request, project)
    return plain._replace(
        keys=f'{plain.keys}\nid = "i-{{id}}"\nrouting = "{{name}}"\nsettings.number_of_shards = 4'
    )


def folder_of_pages(request, project):
    project.write("page.html", "{{ name | safe }}")

    def empty():
        for path in project.path.glob("pages/[!.]*"):
            path.unlink()

    return Destination('file = "../pages/{id}.html"\ntemplate = "../page.html"', empty, bytes.decode)


DESTINATIONS = [
    one_redis,
    redis_cluster,
    hashes_in_a_cluster,
    one_set_in_a_cluster,
    search_index,
    routed_index,
    folder_of_pages,
]


@pytest.fixture(scope="module")
def cluster_client():
    with cluster_node() as first, cluster_node() as second, cluster(first, second) as client:
        yield client


class Items:
    """A table, and a view of it."""

    def __init__(self, mysql, table, destination, open_view):
        self.mysql, self.table, self.destination, self.open_view = mysql, table, destination, open_view
        self.view = open_view()

    def put(self, key, name):
        self.mysql.execute(f"REPLACE INTO {self.table} VALUES (%s, %s)", [key, name])

    def remove(self, key):
        self.mysql.execute(f"DELETE FROM {self.table} WHERE id = %s", [key])

    def stored(self):
        keys = [key for page in self.view.target.stored_keys() for key in page]
        return {key: self.destination.name_of(entry) for key, entry in self.view.target.fetch(keys).items()}

    def refresh_with_a_pause(self, key, meanwhile):
        """One worker reads the key, and writes only after `meanwhile` has ended or met its lock."""
        slow, others = self.open_view(), []
        read, flock, locked_out = slow.entries, fcntl.flock, threading.Event()

        def flock_and_tell(*arguments):
            try:
                flock(*arguments)
            except BlockingIOError:
                locked_out.set()
                raise

        def read_and_pause(*arguments):
            entries = read(*arguments)
            if not others:
                others.append(threading.Thread(target=meanwhile))
                others[0].start()
                wait_until(lambda: locked_out.is_set() or not others[0].is_alive())
            return entries

        slow.entries = read_and_pause
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(fcntl, "flock", flock_and_tell)
            assert slow.refresh([key]) == {}
        others[0].join()


@pytest.fixture(params=DESTINATIONS)
def items(request, project, mysql, database, open_view):
    mysql.execute(f"CREATE TABLE {database}.item (id VARCHAR(40) COLLATE utf8mb4_bin PRIMARY KEY, name TEXT)")
    destination = request.param(request, project)
    project.listeners(f"""
        [view.item]
        table = "{database}.item"
        key = "id"
        query = "SELECT name FROM {database}.item WHERE id = :id"
        {destination.keys}
    """)
    return Items(mysql, f"{database}.item", destination, open_view)


def test_repeats_and_order_do_not_matter_and_a_deleted_row_takes_its_entry(items):
    items.put("1", "one")
    items.put("2", "two")
    for keys in (["1", "2"], ["2", "1"], ["1"], ["3"]):
        assert items.view.refresh(keys) == {}
        assert items.stored() == {"1": "one", "2": "two"}
    items.remove("1")
    items.put("2", "deux")
    items.view.refresh(["1", "2"])
    assert items.stored() == {"2": "deux"}


@pytest.mark.parametrize("emptied", [False, True])
@pytest.mark.parametrize(("old", "new"), [("old", "new"), ("old", None), (None, "new")])
def test_a_worker_that_pauses_before_its_write_does_not_undo_a_newer_change(items, old, new, emptied):
    if old:
        items.put("1", old)

    def newer_change():
        items.put("1", new) if new else items.remove("1")
        items.view.refresh(["1"])
        if emptied:  # the versions or tokens go too
            items.destination.empty()

    items.refresh_with_a_pause("1", newer_change)
    assert items.stored() in ([{"1": new} if new else {}] + [{}] * emptied)


def test_a_worker_that_starts_later_and_dies_does_not_cost_the_earlier_one_its_write(items):
    items.put("1", "one")

    def die(render):
        raise KeyboardInterrupt

    def start_and_die():
        with pytest.raises(KeyboardInterrupt):
            items.view.target.update(["1"], die)

    items.refresh_with_a_pause("1", start_and_die)
    assert items.stored() == {"1": "one"}


def test_any_text_is_an_ordinary_key(items):
    for key in ODD_KEYS:
        items.put(key, f"of {key}")
    assert items.view.refresh(ODD_KEYS[:2]) == {}
    assert items.stored() == {key: f"of {key}" for key in ODD_KEYS[:2]}
    assert items.view.refresh(ODD_KEYS) == {}
    assert items.stored() == {key: f"of {key}" for key in ODD_KEYS}


def test_a_loss_is_reported_until_a_backfill_is_promised(items):
    target = items.view.target
    assert target.loss()
    assert target.loss()
    target.note_backfill()
    items.put("1", "one")
    list(backfill(items.view, remove_extras=False))
    assert target.loss() is None
    items.destination.empty()
    items.open_view().refresh(["1"])  # a live write must not hide it
    assert target.loss()


def test_verify_finds_and_repairs_missing_stale_and_extra_entries(items):
    for key in ("right", "stale", "extra"):
        items.put(key, "before")
    list(backfill(items.view, remove_extras=False))
    items.put("stale", "after")
    items.put("missing", "after")
    items.remove("extra")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cdc.apply.views.verify.wait_for_changes_in_flight", lambda view: False)
        found = list(Verification(items.view, repair=True).differences())
    assert sorted((each.key, each.kind, each.repaired) for each in found) == [
        (kind, kind, True) for kind in ("extra", "missing", "stale")
    ]
    assert items.stored() == {"right": "before", "stale": "after", "missing": "after"}
