"""Follows docs/upgrading.md, from the last release to today's code and back."""

import subprocess

import redis

from tests.docs.pages import blocks, commands
from tests.support.project import REPOSITORY
from tests.support.waiting import wait_for_value
from tests.upgrade.releases import RELEASES, ReleasedCode


def test_the_steps_lead_up_and_back(
    project, mysql, database, broker, redis_server, cleanup, tmp_path_factory
):
    copy_state, start, confirm, drain, go_back = (
        text for _, text in blocks(REPOSITORY / "docs/upgrading.md")
    )
    release = ReleasedCode(RELEASES[-1], tmp_path_factory.mktemp("release"))
    table = f"{database}.book"
    mysql.execute(
        f"CREATE TABLE {table} (id INT PRIMARY KEY, title TEXT); INSERT INTO {table} VALUES (1, 'Emma')"
    )
    cache, key = cleanup.enter_context(redis.Redis.from_url(redis_server.url)), f"{database}:1"
    project.listeners(f"""
        [view.titles]
        table = "{table}"
        key = "id"
        redis = "{database}:{{id}}"
        shape = "value"
        query = "SELECT title FROM {table} WHERE id = :id"
    """)

    def follow(block):
        for line in commands(block):
            match line:
                case ["cdc", "run"]:
                    project.start()
                case ["cdc", *arguments]:
                    result = project.cdc(*arguments)
                    assert result.returncode == 0, result.stdout + result.stderr
                case _:
                    subprocess.run(line, cwd=project.path, check=True)

    def stop_and_retitle(title):
        assert project.daemons[-1].stop() == 0
        mysql.execute(f"UPDATE {table} SET title = %s", [title])

    with release.installed_in(project):
        project.start()
    wait_for_value(lambda: cache.get(key), b"Emma")
    stop_and_retitle("Persuasion")
    follow(copy_state + start + confirm)
    assert cache.get(key) == b"Persuasion"

    follow(drain)
    stop_and_retitle("Sanditon")
    with release.installed_in(project):
        follow(go_back)
    wait_for_value(lambda: cache.get(key), b"Sanditon")
