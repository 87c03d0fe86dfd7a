import random
import sys
from contextlib import closing

from tests.faults.chaos import WEIGHTS, Chaos, Verdict, judge

# The daemon with its promise broken: every message counts as confirmed as soon as it is sent.
HASTY_DAEMON = """
from cdc.transport.rabbitmq.publisher import RabbitPublisher
from cdc.cli.main import main
RabbitPublisher.confirmed = property(lambda publisher: publisher.sent)
main()
"""


def test_nothing_is_lost_invented_or_reordered(project, mysql, broker):
    faults = random.Random(7).sample(list(WEIGHTS), len(WEIGHTS))
    with closing(Chaos(project, mysql, broker, seed=7)) as chaos:
        verdict = chaos.run(faults)
    assert (verdict.lost, verdict.invented, verdict.out_of_order) == (0, 0, 0)


def test_the_checker_catches_a_checkpoint_that_moves_early(project, mysql, broker):
    project.command = [sys.executable, "-c", HASTY_DAEMON]
    with closing(Chaos(project, mysql, broker, seed=7)) as chaos:
        assert chaos.run(["kill_before_confirms"] * 3).lost > 0


def test_the_checker_counts_each_kind_of_harm():
    assert judge([1, 2, 3, 4], [1, 3, 2, 2, 9]) == Verdict(
        committed=4, lost=1, invented=1, out_of_order=1, repeats=1
    )
