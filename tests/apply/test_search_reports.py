"""Inputs from public reports against other tools. A case is two files in reports/, and no code."""

import json
import re
from pathlib import Path

import pytest

from tests.apply.catalogue import document
from tests.support.waiting import wait_for_value

pytest_plugins = ["tests.apply.indexed"]

FLAVORS = ["mysql-8.4", "mariadb-10.11"]
CASES = sorted((Path(__file__).parent / "reports").glob("*.sql"))


@pytest.mark.parametrize("flavor", FLAVORS)
@pytest.mark.parametrize("case", CASES, ids=lambda path: path.stem)
def test_a_reported_input_gives_its_document(indexed, project, broker, search, index, case, flavor):
    text = case.read_text()
    before, after = text.split("-- Start the daemon here.")
    shop = indexed(before, flavor)
    if zone := re.search("-- Time zone: (.+)", text):
        shop.set_time_zone(zone[1])
    view = case.with_suffix(".toml").read_text()
    project.listeners(view.replace("w_1.", f"{shop.database}.").replace('index = "v"', f'index = "{index}"'))
    assert shop.findings() == []
    project.start()
    shop.execute(after)
    wait_for_value(
        lambda: document(search, index, 1), json.loads(re.search("-- Expected: (.+)", text)[1]), 30
    )
    assert shop.findings() == []
    assert shop.written(1)
