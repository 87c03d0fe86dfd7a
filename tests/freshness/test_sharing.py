"""Views share threads and connections, and large work does not hold up small."""

import json

from tests.support.waiting import wait_for_value, wait_until

BLOCKED = "SELECT COUNT(*) FROM information_schema.processlist WHERE state = 'User lock'"
CONNECTIONS = "SELECT COUNT(*) FROM information_schema.processlist WHERE user = 'cdc'"


def declare_gated(library, name, gated_book):
    """Its query for one book waits for as long as a test holds the lock `gate`."""
    gate = f"IF(b.id = {gated_book}, GET_LOCK('gate', 100) + RELEASE_LOCK('gate'), 2) AS gate,"
    file = library.declare_view(name)
    file.write_text(file.read_text().replace("SELECT title", f"SELECT {gate} title"))


def test_a_live_change_passes_a_fan_out_in_its_own_view(library):
    library.add_books(21, 2000)
    library.add_books(5000, 1, author=2)
    declare_gated(library, "books", 1500)
    daemon = library.start()
    with library.mysql.connect() as holder:
        holder.query("DO GET_LOCK('gate', 0)")
        library.sql("UPDATE author SET name = 'renamed' WHERE id = 1")
        wait_until(lambda: library.sql(BLOCKED) != [(0,)])
        library.retitle(5000, "own key")
        wait_for_value(lambda: library.title(5000), "own key")
        library.sql("UPDATE author SET name = 'small fan-out' WHERE id = 2")
        wait_for_value(lambda: json.loads(library.cache.get("books:5000"))["name"], "small fan-out")
        assert daemon.get("/wait?timeout=100ms").status_code == 504
    library.wait()
    assert json.loads(library.cache.get("books:2000"))["name"] == "renamed"


def test_backfills_leave_connections_to_live_changes(library):
    library.project.configure(mysql={"max_connections": 15})
    for number in range(30):
        declare_gated(library, f"v{number}", 2)
    daemon = library.start()
    with library.mysql.connect() as holder:
        holder.query("DO GET_LOCK('gate', 0)")
        library.cache.flushall()
        wait_until(lambda: library.sql(BLOCKED) != [(0,)])
        library.retitle(1, "live")
        wait_for_value(lambda: {library.title(1, f"v{number}") for number in range(30)}, {"live"})
        assert library.sql(CONNECTIONS)[0][0] <= 15
        assert daemon.threads() < 50
    library.wait()
    assert len(library.cache.keys("v*")) == 30 * 20


def test_a_target_that_hangs_holds_up_no_other_kind(local_library, opensearch, proxy, index):
    library = local_library
    library.project.use(elasticsearch=(link := proxy(opensearch)))
    library.declare_view()
    for number in range(8):
        library.declare_view(f"found{number}", f'index = "{index}-{number}"')
    library.start()
    link.freeze()
    for round in range(3):
        library.retitle(1, f"t{round}")
        library.wait("books", "--timeout", "30s")  # the others' requests take 60 s to fail
        assert library.title(1) == f"t{round}"
    link.thaw()
    library.wait()
