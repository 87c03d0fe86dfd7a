"""Which of a Python consumer's errors are waited out, and which dead-letter the item."""

import errno
import socket
import urllib.error

import httpx
import pytest
import redis

from cdc.apply.python.errors import is_outage
from cdc.sandbox import free_port
from tests.apply.dead import take_dead_letters
from tests.support.waiting import wait_for_value


def test_an_item_that_is_not_found_is_dead_lettered_and_a_busy_server_is_waited_for(
    project, broker, http_target
):
    project.listeners(
        f"""
        from urllib.request import ProxyHandler, build_opener
        from cdc import consumer

        @consumer(queues="keys", batch_size=1)
        def act(keys):
            if keys == ["file"]:
                open("no such file")
            build_opener(ProxyHandler({{}})).open("{http_target.url}/" + keys[0]).close()
        """,
        "plugin.py",
    )
    http_target.script(503)
    http_target.default = lambda request: 404 if request.path == "/gone" else 200
    daemon = project.start("--only", "act")
    broker.publish("keys", "first", "gone", "file", "last")
    wait_for_value(lambda: [each.path for each in http_target.requests[-1:]], ["/last"])
    assert "tried again until it succeeds" in daemon.log
    reasons = take_dead_letters(project, broker, 2)
    assert {body: reason.split()[-1] for body, reason in reasons.items()} == {
        b"gone": "HTTPError",
        b"file": "FileNotFoundError",
    }


def raised_by(action):
    with pytest.raises(Exception) as raised:
        action()
    return raised.value


def status_error(status):
    return raised_by(
        httpx.Response(status, request=httpx.Request("GET", "http://127.0.0.1")).raise_for_status
    )


def test_errors_are_told_apart(tmp_path):
    outages = [
        raised_by(lambda: socket.create_connection(("127.0.0.1", free_port()))),
        raised_by(redis.Redis(unix_socket_path=str(tmp_path / "gone"), retry=None).ping),
        urllib.error.URLError(socket.gaierror(socket.EAI_AGAIN, "")),
        OSError(errno.ENOSPC, ""),
        OSError(errno.EHOSTUNREACH, ""),
        ExceptionGroup("", [ValueError(), TimeoutError()]),
        status_error(429),
    ]
    faults = [
        raised_by(tmp_path.read_text),
        raised_by((tmp_path / ("n" * 300)).touch),
        PermissionError(),
        OSError("cannot identify image file"),
        urllib.error.URLError("unknown url type"),
        urllib.error.HTTPError("", 500, "", {}, None),
        status_error(404),
    ]
    assert [error for error in outages + faults if is_outage(error)] == outages
