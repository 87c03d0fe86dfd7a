import os
import pty
import signal
import subprocess
import sys
from importlib.metadata import version

import click
import pytest

from cdc.cli.main import cdc


def test_help_lists_every_command_without_loading_a_library(project):
    project.command = [sys.executable, "-X", "importtime", "-m", "cdc"]
    result = project.cdc("--help")
    assert all(f"\n  {name} " in result.stdout for name in cdc.commands)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"pydantic", "structlog", "pymysql", "pika", "rich", "httpx", "msgspec"}


def test_capture_alone_loads_nothing_that_only_views_need(pipeline, cached_view):
    pipeline.listeners(cached_view(), "view")
    daemon = pipeline.start("--only", "capture", env={"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in daemon.log.splitlines()}
    assert "pika" in imported
    assert not imported & {"rich.console", "httpx", "redis", "jinja2", "google.protobuf"}


def test_version(project):
    assert project.cdc("--version").stdout == f"cdc, version {version('binlog-cdc')}\n"


@pytest.mark.parametrize(
    ("arguments", "nearest"),
    [(["chek"], "check"), (["tail", "--tabel", "a.b"], "--table"), (["run", "--only", "captrue"], "capture")],
)
def test_a_misspelt_word_gets_the_nearest(project, arguments, nearest):
    result = project.cdc(*arguments)
    assert result.returncode == 2
    assert nearest in result.stderr.partition("Did you mean")[2]


def test_tail_is_readable_on_a_terminal_and_row_data_cannot_steer_it(pipeline, mysql, database):
    start = mysql.position()
    mysql.execute(
        f"INSERT INTO {database}.t VALUES (1, NULL); UPDATE {database}.t SET name = %s", ["华\x1b[2J\n"]
    )
    screen, terminal = pty.openpty()
    pipeline.cdc("tail", "--from-position", start, "--no-follow", stdout=terminal, capture_output=False)
    shown = os.read(screen, 65536).decode()
    os.close(screen)
    os.close(terminal)
    inserted, updated = (line.split(" ", 1)[1] for line in click.unstyle(shown).splitlines())
    assert inserted == f"insert {database}.t id=1 name=NULL {start}"
    assert updated.startswith(f"update {database}.t id=1 name=NULL -> '华\\x1b[2J\\n' ")


@pytest.mark.parametrize("ending", ["closed pipe", "Ctrl-C"])
def test_tail_ends_quietly(pipeline, mysql, database, ending):
    command = [*pipeline.command, "tail", "--from-position", mysql.position()]
    mysql.execute(f"INSERT INTO {database}.t VALUES (1, 'a')")
    environment = pipeline.environment({"CDC_LOG__LEVEL": "warning"})
    with subprocess.Popen(
        command,
        cwd=pipeline.path,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # A shell has its background jobs, such as this test run perhaps, ignore Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as tail:
        assert tail.stdout.readline().startswith(b'{"id":')
        if ending == "Ctrl-C":
            tail.send_signal(signal.SIGINT)
        else:
            tail.stdout.close()
            mysql.execute(f"INSERT INTO {database}.t VALUES (2, 'b')")
        assert tail.wait(60) == (130 if ending == "Ctrl-C" else 0)
        assert tail.stderr.read().strip() == b""
