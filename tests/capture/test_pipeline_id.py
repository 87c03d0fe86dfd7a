"""A pipeline keeps one id for life, and remembers whether it ran before it had one."""

import pytest
from msgspec.structs import replace

from cdc.state.checkpoint import load_checkpoint, save_checkpoint
from cdc.state.store import FolderStore
from tests.faults.numbers import Numbers


@pytest.mark.parametrize("first_made_by", ["run", "position"])
def test_the_id_outlasts_restarts_and_moves(project, mysql, broker, first_made_by):
    Numbers(project, mysql, broker)
    store = FolderStore(project.path / "state" / project.name)
    if first_made_by == "position":
        project.cdc("position", "set", "now", check=True)
    project.start().stop()
    first = load_checkpoint(store)
    assert first.pipeline_id and not first.predates_claims
    project.cdc("position", "set", "now", check=True)
    project.start().stop()
    later = load_checkpoint(store)
    assert (later.pipeline_id, later.predates_claims) == (first.pipeline_id, False)


def test_a_checkpoint_with_no_id_gets_one_and_predates_claims(project, mysql, broker):
    Numbers(project, mysql, broker)
    store = FolderStore(project.path / "state" / project.name)
    project.start().stop()
    save_checkpoint(store, replace(load_checkpoint(store), pipeline_id=None))
    project.start().stop()
    first = load_checkpoint(store)
    assert first.pipeline_id and first.predates_claims
    project.cdc("position", "set", "now", check=True)
    later = load_checkpoint(store)
    assert (later.pipeline_id, later.predates_claims) == (first.pipeline_id, True)
