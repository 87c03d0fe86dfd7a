"""State names tables and keys, and holds errors: only the daemon's user may read it."""

import os
import stat

import pytest

from cdc.state.checkpoint import Checkpoint
from cdc.state.store import FolderStore
from tests.faults.numbers import STATE_GRANTS, Numbers
from tests.state.test_formats import SAMPLES


def open_to_others(*paths):
    return [path.name for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077]


@pytest.mark.parametrize("state_table", [None, "cdc.state"])
def test_what_an_earlier_release_left_is_closed_too(project, mysql, database, broker, state_table):
    mysql.execute(STATE_GRANTS)
    project.configure(state_table=state_table)
    Numbers(project, mysql, broker, database)
    left = project.write(f"state/{project.name}/errors-00000001.json", "{}")
    left.chmod(0o644)
    left.parent.chmod(0o755)
    page = project.write("state/page.html", "")
    page.chmod(0o644)
    project.start()
    assert open_to_others(left.parent, *left.parent.glob("[!.]*"), page) == ["page.html"]


def test_new_state_is_closed_and_stays_its_owners_when_root_writes_it(tmp_path):
    owner = 65534 if os.geteuid() == 0 else os.geteuid()
    os.chown(tmp_path, owner, -1)
    store = FolderStore(tmp_path / "state" / "shop")
    store.save("checkpoint", FolderStore(SAMPLES).load("checkpoint", Checkpoint))
    made = list(tmp_path.rglob("*"))
    assert (len(made), open_to_others(*made)) == (3, [])
    assert {path.stat().st_uid for path in made} == {owner}
