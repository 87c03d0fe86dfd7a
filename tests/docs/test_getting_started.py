"""Follows the blocks of Getting started and the README, with a wheel installed outside the checkout."""

import json
import os
import re
import subprocess

import httpx
import pytest
import redis

from cdc.sandbox.packages import install
from tests.docs.pages import blocks, commands
from tests.packaging import installing
from tests.support.project import REPOSITORY
from tests.support.waiting import wait_for_value

RENTAL = """
    CREATE DATABASE rental; USE rental;
    CREATE TABLE language (id INT PRIMARY KEY, name TEXT);
    CREATE TABLE film (id INT PRIMARY KEY, title TEXT, language_id INT);
    INSERT INTO language VALUES (1, 'German');
    INSERT INTO film VALUES (1, 'Metropolis', 1)
"""


@pytest.fixture(scope="module")
def installed_cdc(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    return installing.install(installing.wheel_from_sdist(folder / "build"), folder / "environment")


def test_the_readme_gets_a_view_running(installed_cdc, project, mysql, redis_server, cleanup):
    cleanup.callback(mysql.execute, "DROP DATABASE IF EXISTS rental")
    cleanup.callback(project.close)
    mysql.execute(RENTAL)
    cache = cleanup.enter_context(redis.Redis.from_url(redis_server.url))
    cache.flushall()
    addresses = {"mysql://cdc:secret@127.0.0.1": mysql.url, "redis://127.0.0.1": redis_server.url}
    port = {"CDC_HTTP__LISTEN": project.settings["http"]["listen"]}
    (_, view), (_, script), *_ = blocks(REPOSITORY / "README.md")

    ran = []
    for line in commands(script):  # in a folder that has a cdc.toml already, as a clone does
        match [addresses.get(word, word) for word in line]:
            case ["pip", "install", "."]:
                project.command = [installed_cdc]
            case ["cd", folder]:
                project.path /= folder
            case ["cdc", "run", "&"]:
                daemon = project.start(env=port)
            case ["cdc", *arguments]:
                result = project.cdc(*arguments, env=port)
                assert result.returncode == 0, result.stdout + result.stderr
                ran.append(arguments[0])
            case _:
                pytest.fail(f"This test cannot follow {line}")
    assert (project.command, ran) == ([installed_cdc], ["init", "check", "wait"])
    assert json.loads(cache.get("film:1")) == {"id": 1, "title": "Metropolis", "language_id": 1}

    assert daemon.stop() == 0
    assert (project.path / "listeners/film.toml").exists()
    project.listeners(view, "film")
    project.start(env=port)
    mysql.execute("UPDATE rental.language SET name = 'Silent'")
    project.cdc("wait", "--timeout", "100s", env=port, check=True)
    assert json.loads(cache.get("film:1")) == {"title": "Metropolis", "language": "Silent"}


def test_the_walk_through_gives_what_the_page_shows(
    installed_cdc, project, mysql, broker, redis_server, opensearch, cleanup
):
    project.command = [installed_cdc]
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
    folders = [installed_cdc.parent, install("redis") / "bin", os.environ["PATH"]]
    environment = project.environment({"PATH": os.pathsep.join(map(str, folders)), "no_proxy": "*"})

    def assert_shows(command, expected):
        result = subprocess.run(
            command, shell=True, cwd=project.path, env=environment, capture_output=True, text=True
        )
        pattern = re.escape(expected.strip()).replace(re.escape("..."), ".*")
        assert re.fullmatch(pattern, result.stdout.strip(), re.DOTALL), result.stdout + result.stderr
        assert result.returncode == 0, result.stdout + result.stderr

    ran, files, daemon, sections_by_start = [], {}, None, []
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
                ran.append(command)
                if command == "cdc run":
                    if daemon:
                        daemon.stop()
                    daemon = project.start()
                    sections_by_start.append(re.findall(r"^\[(\w+)\]", files["cdc.toml"], re.MULTILINE))
                else:
                    assert_shows(command, expected)  # once: the page relies on `cdc wait`
    assert {"cdc check", "cdc wait", "cdc verify"} <= set(ran)
    first = ["mysql", "redis", "http"]
    assert sections_by_start == [first, [*first, "elasticsearch"], [*first, "elasticsearch", "rabbitmq"]]
    wait_for_value(lambda: broker.depth("price_changes"), 1)
