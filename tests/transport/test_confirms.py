from hypothesis import given, settings
from hypothesis import strategies as st

from cdc.transport.base import Confirms


@settings(derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 30), st.booleans())))
def test_the_prefix_is_the_unbroken_run_of_confirmed_messages(acknowledgements):
    confirms, confirmed = Confirms(), set()
    for number, multiple in acknowledgements:
        confirms.acknowledge(number, multiple)
        confirmed.update(range(1, number + 1) if multiple else [number])
        assert confirms.prefix == min(set(range(1, 32)) - confirmed) - 1


def test_the_ack_that_follows_a_return_is_no_success():
    confirms = Confirms()
    confirms.acknowledge(1, False)
    confirms.doubt()
    confirms.acknowledge(3, True)
    assert confirms.prefix == 1
