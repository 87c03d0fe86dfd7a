import random
import sys
from contextlib import closing

import pytest

from cdc.sandbox import OpenSearch, Redis
from tests.faults.rounds import STREAM_ENTRY, STREAM_ROWS, STREAM_START, stream_differences
from tests.faults.targets import Target
from tests.faults.view_chaos import PASSED, WITH_SNAPSHOTS, ViewChaos

# Each fault is in one list at least, but for the restarts of MySQL and the broker, which take too long.
SHORT_RUNS = {
    "local": """
        kill_capture stop_capture reload_capture freeze_worker cut_mysql freeze_redis_link cut_search rotate
        lose_state put_back_redis restart_redis_from_dump restore_index
    """,
    "rabbitmq": """
        freeze_capture kill_worker stop_worker reload_worker cut_redis freeze_mysql_link freeze_search_link
        cut_broker freeze_broker_link purge_queues delete_queue flush_redis delete_index
    """,
}
# The daemon with its promise broken: a view has reached every goal as soon as it has a position.
HASTY_DAEMON = """
from cdc.freshness.board import Goal
from cdc.cli.main import main
Goal.is_before = lambda goal, place: True
main()
"""


@pytest.fixture
def new_chaos(new_project, mysql, servers, cleanup):
    def create(broker=None):
        targets = cleanup.enter_context(Redis()), servers.get(OpenSearch, *WITH_SNAPSHOTS)
        return cleanup.enter_context(closing(ViewChaos(new_project(), mysql, *targets, broker, seed=7)))

    return create


@pytest.mark.parametrize("transport", SHORT_RUNS)
def test_no_wait_returns_early_and_every_view_ends_equal(request, new_chaos, transport):
    chaos = new_chaos(request.getfixturevalue("broker") if transport == "rabbitmq" else None)
    faults = SHORT_RUNS[transport].split()
    assert chaos.run(random.Random(7).sample(faults, len(faults))) == PASSED


def test_the_checker_catches_a_wait_that_returns_early(new_chaos):
    chaos = new_chaos()
    chaos.project.command = [sys.executable, "-c", HASTY_DAEMON]

    def faults():
        while not any(writer.early for writer in chaos.writers) and chaos.faults.total() < 50:
            yield "freeze_capture"

    verdict = chaos.run(faults())
    assert verdict.early and verdict._replace(early=[]) == PASSED


def test_the_checker_allows_a_later_commit_and_no_earlier_one():
    def wrong_when_at(step):
        found = {STREAM_START + each: STREAM_ENTRY for each in range(step - STREAM_ROWS + 1, step + 1)}
        return [id - STREAM_START for id in stream_differences(found, committed=100, begun=102)]

    oldest = 100 - STREAM_ROWS
    assert list(map(wrong_when_at, range(99, 104))) == [[oldest, 100], [], [], [], [oldest + 3]]


def test_only_a_destruction_that_overlaps_a_round_excuses_it():
    target = Target()
    before = target.era()
    with target.destruction():
        assert target.era() != target.era()
    assert before != target.era() == target.era()
