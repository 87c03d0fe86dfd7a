"""The manual's plugins load, pass their own test, and do what the page says."""

import subprocess
import sys

import pytest

from cdc import testing
from cdc.load import load_pipeline, load_settings
from tests.listeners.examples import EXAMPLES


@pytest.fixture
def examples(project):
    for name, source in EXAMPLES.items():
        if name.endswith(".py"):
            project.write(name, source)
    return project


def test_the_examples_load_and_send(examples):
    pipeline = load_pipeline(load_settings(examples.path / "cdc.toml"))
    assert [consumer.name for consumer in pipeline.consumers] == ["stock", "alerts"]
    cuts = next(listener for listener in pipeline.listeners if listener.name == "price_cuts")
    row = {"id": "7", "price": 100, "category_id": 3}
    (sent,) = testing.update(cuts.function, row, {"price": 50})
    assert (sent.routing_key, sent.json, cuts.binding_key) == (
        "cut.3",
        {"id": "7", "from": 100, "to": 50},
        "#",
    )
    assert testing.update(cuts.function, row, {"price": 90}) == []


def test_the_example_test_passes_with_no_server(examples):
    command = [sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload"]
    result = subprocess.run(command, cwd=examples.path, capture_output=True, text=True)
    assert "1 passed" in result.stdout, result.stdout
