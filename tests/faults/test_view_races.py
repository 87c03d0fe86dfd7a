"""What the views' chaos run meets only by luck, each brought about on purpose."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from cdc.apply.views.target import Memo
from cdc.errors import OutageError
from tests.freshness.library import Library
from tests.support.waiting import wait_for_value, wait_until


def copy_of(cache):
    names = cache.keys()
    return {name: value for name, value in zip(names, cache.mget(names), strict=True) if value is not None}


def test_a_wait_outlasts_a_reload(local_library, opensearch, index):
    library = local_library
    library.project.use(elasticsearch=opensearch)
    library.declare_view(place=f'index = "{index}"')
    leader = library.start()
    standby = library.project.start(wait=False)
    standby.wait_for_log("views run in the process that captures")
    assert standby.get("/wait").status_code == 200
    with ThreadPoolExecutor() as threads:
        leader.freeze()
        library.retitle(1, "held")
        reply = threads.submit(standby.get, "/wait?timeout=100s", timeout=120)
        assert standby.get("/wait?timeout=200ms").status_code == 504
        standby.signal(signal.SIGHUP)
        standby.wait_for_log('"reloaded"')
        leader.thaw()
    assert reply.result().status_code == 200


def test_a_copy_that_comes_back_straight_after_a_write_is_noticed(local_library):
    library = local_library
    # The fault must come between two commands of one thread, so the daemon's own thread brings it.
    library.project.listeners(
        """
        from pathlib import Path
        from cdc.apply.redis.target import RedisTarget

        store = RedisTarget.store

        def store_and_put_back(target, keys, read):
            outcome = store(target, keys, read)
            if Path("put_back").exists():
                Path("put_back").unlink()
                with target.client.commands() as client:
                    client.swapdb(0, 1)
            return outcome

        RedisTarget.store = store_and_put_back
        """,
        "fault.py",
    )
    library.declare_view()
    library.start()
    for name in copy_of(library.cache):
        library.cache.copy(name, name, destination_db=1)
    armed = library.project.write("put_back", "")
    library.retitle(1, "lost")
    wait_until(lambda: not armed.exists())
    library.wait()
    library.assert_equal()


def test_a_worker_that_knew_of_no_lost_write_does_not_hide_a_restore(broker_library):
    library = broker_library
    library.declare_view()
    capture = library.project.start("--only", "capture")
    worker = library.start("--only", "apply")
    copy = copy_of(library.cache)
    library.retitle(1, "lost")
    library.wait()
    worker.stop()
    library.cache.mset(copy)
    library.project.listeners(
        """
        from cdc.apply.views.live import LiveView

        LiveView.learn = lambda view, progress: None
        """,
        "deaf.py",
    )
    library.project.start("--only", "apply")
    for number in range(3):
        library.retitle(2, f"t{number}")
        wait_for_value(lambda: library.title(2), f"t{number}")
    assert capture.get("/wait").status_code == 200
    library.assert_equal()


def test_an_index_that_a_late_write_has_made_is_backfilled_by_the_next_daemon(
    local_library, opensearch, search, index
):
    library = local_library
    library.project.use(elasticsearch=opensearch)
    library.declare_view(place=f'index = "{index}"')
    library.start().stop()
    search.delete(f"/{index}").raise_for_status()
    late = {"title": "new", "name": "Ann"}
    search.put(f"/{index}/_doc/1", json=late, params={"refresh": "true"}).raise_for_status()
    library.start()
    assert search.get(f"/{index}/_count").json()["count"] == 20


def test_what_a_worker_holds_before_its_first_look_is_no_gap(broker_library):
    library = broker_library
    library.declare_view()
    library.project.listeners(
        """
        import time
        from pathlib import Path
        from cdc.apply.views.upkeep import Upkeep

        look = Upkeep.look

        def look_when_allowed(*arguments):
            while Path("pause").exists():
                time.sleep(0.05)
            return look(*arguments)

        Upkeep.look = look_when_allowed
        """,
        "fault.py",
    )
    capture = library.project.start("--only", "capture")
    pause = library.project.write("pause", "")
    library.project.start("--only", "apply", wait=False)
    library.wait_for_state("waiting")
    pause.unlink()
    library.wait()
    assert "Gap" not in capture.log


def test_what_was_written_under_a_claim_that_is_lost_is_still_the_views_own(
    local_library, opensearch, search, index
):
    library = local_library
    library.project.use(elasticsearch=opensearch)
    library.declare_view(place=f'index = "{index}"')
    daemon = library.start()
    written = search.get(f"/{index}/_doc/1").json()
    library.sql("DELETE FROM book WHERE id = 1")
    library.wait()
    daemon.freeze()
    search.delete(f"/{index}").raise_for_status()
    as_it_was = {"version": written["_version"], "version_type": "external"}
    search.put(f"/{index}/_doc/1", json=written["_source"], params=as_it_was).raise_for_status()
    daemon.thaw()
    library.wait()
    assert search.get(f"/{index}/_count").json()["count"] == 19


def test_marks_are_not_written_for_an_index_that_was_gone_when_they_were_read(
    project, mysql, database, redis_server, opensearch, search, index, open_view
):
    with closing(Library(project, mysql, database, redis_server)) as library:
        library.declare_view(place=f'index = "{index}"')
    found = open_view().target.ensure_index()
    search.delete(f"/{index}").raise_for_status()
    with pytest.raises(OutageError, match="has just been deleted"):
        found.store_memo(Memo(identity=found.uuid))
