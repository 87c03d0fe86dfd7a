"""The daemon is stopped, killed or doubled, or loses its state."""

import json
import resource
import signal

import pytest

from tests.faults.numbers import refusal
from tests.support.stages import Stages
from tests.support.waiting import wait_for_value, wait_until


def test_killed_right_after_the_very_first_start(numbers):
    numbers.project.start().kill()
    numbers.write(3)
    numbers.project.start()
    numbers.assert_each_arrives_once()


def test_killed_between_publish_and_confirm(numbers, broker, proxy):
    link = proxy(broker)
    numbers.project.use(rabbitmq=link)
    daemon = numbers.project.start()
    numbers.wait_for_checkpoint_at_end()
    before = numbers.checkpoint()
    link.freeze("down")
    numbers.write(5)
    wait_until(lambda: broker.depth("numbers") == 5)
    assert numbers.checkpoint() == before
    daemon.kill()
    link.thaw()
    numbers.project.start()
    assert numbers.receive_all() == [1, 2, 3, 4, 5, 1, 2, 3, 4, 5, 6]


def test_killed_in_the_middle_of_a_transaction(numbers, broker):
    stop = Stages(numbers.project).stop_at("published")
    daemon = numbers.project.start()
    numbers.write(rows=12_000)
    sent = stop.wait()
    assert sent < len(numbers.written)
    wait_for_value(lambda: broker.depth("numbers"), sent)
    daemon.kill()
    numbers.project.start()
    assert numbers.receive_all() == numbers.written[:sent] + numbers.written


def test_killed_in_the_middle_of_writing_the_checkpoint(numbers):
    project, torn_bytes = numbers.project, 40
    # The kernel then ends the process at a write that passes its limit on a file's size.
    project.listeners("import signal; signal.signal(signal.SIGXFSZ, signal.SIG_DFL)", "limit.py")
    daemon = project.start()
    numbers.write()
    numbers.wait_for_checkpoint_at_end()
    before = numbers.checkpoint()
    resource.prlimit(daemon.pid, resource.RLIMIT_CORE, (0, 0))
    resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (torn_bytes, torn_bytes))
    numbers.write(rows=2)
    assert daemon.wait() == -signal.SIGXFSZ
    assert torn_bytes in [file.stat().st_size for file in (project.path / "state" / project.name).iterdir()]
    assert numbers.checkpoint() == before
    project.start()
    assert numbers.receive_all() == [1, 2, 3, 2, 3, 4]
    numbers.wait_for_checkpoint_at_end()


def test_a_clean_stop_under_load_repeats_nothing(numbers, broker):
    daemon = numbers.project.start()
    with numbers.writing():
        for _ in range(3):
            depth = broker.depth("numbers")
            wait_until(lambda depth=depth: broker.depth("numbers") > depth + 100)
            assert daemon.stop() == 0
            daemon = numbers.project.start()
    numbers.assert_each_arrives_once()


@pytest.mark.parametrize("own_state", [False, True])
def test_a_second_daemon_stands_by_and_takes_over(numbers, own_state):
    first = numbers.project.start()
    second = numbers.project.start(wait=False, env={"CDC_STATE_DIR": "other"} if own_state else {})
    second.wait_for_log("standing by")
    numbers.write(3)
    numbers.assert_each_arrives_once()
    assert "waiting" not in first.log
    assert "daemon is capturing" in numbers.project.cdc("position", "set", "now").stderr
    assert first.stop() == 0
    second.wait_until_ready()
    numbers.assert_each_arrives_once()


def test_a_full_disk_keeps_the_last_checkpoint(numbers):
    daemon = numbers.project.start()
    numbers.wait_for_checkpoint_at_end()
    before = numbers.checkpoint()
    draft = numbers.project.path / "state" / numbers.project.name / ".checkpoint.new"
    draft.symlink_to("/dev/full")
    numbers.write(2)
    assert daemon.wait() == 1
    assert "No space left" in daemon.log
    assert "Traceback" not in daemon.log
    assert numbers.checkpoint() == before
    draft.unlink()
    numbers.project.start()
    numbers.assert_none_is_lost()


def test_damaged_state_is_never_a_fresh_start(numbers):
    project = numbers.project
    project.start().stop()
    position = numbers.checkpoint()
    folder = project.path / "state" / project.name
    file = folder / "checkpoint.json"
    whole = file.read_text()
    numbers.write(2)
    for damage in ("", whole[:40], whole.replace('"offset":', '"offset":1')):
        file.write_text(damage)
        assert "is damaged" in refusal(project)
    file.write_text(json.dumps(json.loads(whole) | {"format": 99}))
    assert "format 99" in refusal(project)
    file.unlink()
    assert "is missing" in refusal(project)

    for each in [file, folder / "snapshot-0.json", *folder.glob("schema-*")]:
        each.write_text("?")
    project.cdc("position", "set", position, check=True)
    project.start()
    numbers.assert_each_arrives_once()
