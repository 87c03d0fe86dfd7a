"""Follows the page's own blocks, from the account on. tests/packaging/ covers installing."""

import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import redis

from cdc.sandbox.packages import install
from tests.docs.pages import blocks
from tests.support.project import REPOSITORY
from tests.support.waiting import wait_for_value


def test_the_walk_through_gives_what_the_page_shows(
    project, mysql, broker, redis_server, opensearch, cleanup
):
    cleanup.callback(mysql.execute, "DROP DATABASE IF EXISTS library; DROP USER IF EXISTS cdc_reader")
    cleanup.callback(httpx.delete, f"{opensearch.url}/books", trust_env=False, timeout=60)
    cleanup.callback(project.close)
    cleanup.enter_context(redis.Redis.from_url(redis_server.url)).flushall()
    addresses = {
        "127.0.0.1:3306": f"{mysql.host}:{mysql.port}",
        "amqp://guest:guest@127.0.0.1:5672/%2F": broker.url,
        "redis://127.0.0.1:6379/0": redis_server.url,
        "http://127.0.0.1:9200": opensearch.url,
        "127.0.0.1:9180": project.settings["http"]["listen"],
    }
    folders = [Path(sys.executable).parent, install("redis") / "bin", os.environ["PATH"]]
    environment = project.environment({"PATH": os.pathsep.join(map(str, folders)), "no_proxy": "*"})

    def assert_shows(command, expected):
        result = subprocess.run(
            command, shell=True, cwd=project.path, env=environment, capture_output=True, text=True
        )
        pattern = re.escape(expected.strip()).replace(re.escape("..."), ".*")
        assert re.fullmatch(pattern, result.stdout.strip(), re.DOTALL), result.stdout + result.stderr
        assert result.returncode == 0, result.stdout + result.stderr

    commands, files, daemon, sections_by_start = [], {}, None, []
    for language, text in blocks(REPOSITORY / "docs/getting-started.md"):
        text = re.sub("|".join(map(re.escape, addresses)), lambda found: addresses[found[0]], text)
        if language == "sql":
            mysql.execute(text)
        elif language == "toml":
            name, addition = re.match(r"# (\S+)( \(add at the end\))?\n", text).groups()
            files[name] = files[name] + text if addition else text
            project.write(name, files[name])
        elif language == "console":
            for command, expected in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.MULTILINE):
                commands.append(command)
                if command == "cdc run":
                    if daemon:
                        daemon.stop()
                    daemon = project.start()
                    sections_by_start.append(re.findall(r"^\[(\w+)\]", files["cdc.toml"], re.MULTILINE))
                else:
                    assert_shows(command, expected)  # once: the page relies on `cdc wait`
    assert {"cdc check", "cdc wait", "cdc verify"} <= set(commands)
    first = ["mysql", "redis", "http"]
    assert sections_by_start == [first, [*first, "elasticsearch"], [*first, "elasticsearch", "rabbitmq"]]
    wait_for_value(lambda: broker.depth("price_changes"), 1)
