"""`cdc.testing`, and through it what a Python listener gets and may return. No server is needed."""

from decimal import Decimal

import pytest

from cdc import Message, listener, testing
from cdc.errors import ConfigError
from cdc.listeners.python.listener import InvalidMessageError
from tests.listeners import every_type


def returning(value, **keys):
    return listener(name="it", table="shop.t", **(keys or {"exchange": "e"}))(lambda change: value)


def test_the_real_filters_run():
    priced = returning("yes", queue="q", changed="price", where={"price": 9.5, "flag": 1}, on="update")
    row = {"id": 1, "price": Decimal("9.50"), "flag": "1", "name": "pen"}
    assert testing.update(priced, row, {"price": Decimal(8)}).texts == ["yes"]
    assert testing.update(priced, row, {"name": "ink"}) == []
    assert testing.update(priced, row | {"flag": "0"}, {"price": Decimal(8)}) == []
    assert testing.update(priced, row, {"price": Decimal(8)}, table="shop.other") == []
    assert testing.insert(priced, row) == []
    assert testing.read(priced, row) == []
    assert testing.read(returning("yes", queue="q", on="insert", changed="price"), row).texts == ["yes"]
    with pytest.raises(ConfigError, match="uses the column `flag`"):
        testing.read(priced, {"price": Decimal(1)})


def test_a_listener_gets_the_values_that_it_was_given():
    seen = []
    note = listener(name="note", table="shop.*", queue="q", exclude_columns="secret")(
        lambda it: seen.append(it)
    )
    row = {"id": 1, **every_type.expected("python")}
    testing.update(note, row | {"secret": "a"}, {"c0": 5, "secret": "b"}, table="shop.t")
    testing.delete(note, row | {"secret": "a"}, key=["id", "c0"])
    updated, deleted = seen
    assert (updated.before, updated.after, updated.changed) == (row, row | {"c0": 5}, {"c0"})
    assert (updated.op, updated.database, updated.table, updated.key) == ("update", "shop", "t", {"id": 1})
    assert (deleted.row, deleted.after, deleted.key) == (row, None, {"id": 1, "c0": -128})


def test_changes_can_be_made_for_a_consumer():
    pairs = [(None, {"id": 1}), ({"id": 1}, {"id": 2}), ({"id": 2}, None)]
    changes = [testing.change(before, after) for before, after in pairs]
    assert [(change.before, change.after) for change in changes] == pairs
    assert [change.op for change in changes] == ["insert", "update", "delete"]


def test_what_a_listener_may_return():
    message = Message([1], routing_key="k", headers={"n": 1}, content_type="x/y")
    values = ["text", None, b"\0", 7, Decimal("1E-7"), {"price": Decimal("9.50")}, message, ""]
    assert [sent[1:] for sent in testing.insert(returning(iter(values)), {})] == [
        ("", b"text", "text/plain", {}),
        ("", b"\0", "application/octet-stream", {}),
        ("", b"7", "text/plain", {}),
        ("", b"0.0000001", "text/plain", {}),
        ("", b'{"price":"9.50"}', "application/json", {}),
        ("k", b"[1]", "x/y", {"n": 1}),
        ("", b"", "text/plain", {}),
    ]
    assert testing.insert(returning({"b", "a"}), {}).texts == ["a", "b"]
    assert testing.insert(returning(None), {}) == []


@pytest.mark.parametrize(
    "value",
    [
        True,
        object(),
        {"a": object()},
        Message("", routing_key="k" * 256),
        Message("", headers={"a": 1.5}),
        Message("", headers={"a": 2**63}),
        Message("", headers={"a": "x" * 200_000}),
        Message("", headers={"CC": "x"}),
    ],
)
def test_what_the_broker_could_not_take_is_refused(value):
    with pytest.raises(InvalidMessageError):
        testing.insert(returning(value), {})


def test_a_listeners_error_reaches_its_test_as_it_is():
    failing = listener(name="failing", table="shop.t", queue="q")(lambda change: int(change.row["name"]))
    with pytest.raises(ValueError, match="'pen'"):
        testing.insert(failing, {"name": "pen"})
