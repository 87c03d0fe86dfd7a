"""The notify socket is real; this file stands at its other end, where systemd would."""

import json
import signal
import socket
import sys

import pytest

from tests.support.waiting import wait_until

# Runs cdc with a fault in capture that no server can cause. A file named `fault` sets it off.
WITH_A_FAULT = """
import os, time
from cdc.binlog.replication import ReplicationSession
from cdc.cli.main import main

def read(self, timeout, read=ReplicationSession.read):
    secret = "-".join(["a", "local"])
    while os.path.exists("fault"):
        {fault}
    return read(self, timeout)

ReplicationSession.read = read
main()
"""


class Manager:
    def __init__(self, address):
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(address.replace("@", "\0"))
        self.environment = {"NOTIFY_SOCKET": address}

    def expect(self, beginning, seconds=60):
        """Returns all that came up to the first message with this beginning."""
        self.socket.settimeout(seconds)
        heard = [self.socket.recv(4096).decode()]
        while not heard[-1].startswith(beginning):
            assert len(heard) < 200, heard
            heard.append(self.socket.recv(4096).decode())
        return heard

    def falls_silent(self):
        try:
            self.expect("WATCHDOG=1", seconds=2)
        except TimeoutError:
            return True
        return False


@pytest.fixture
def new_manager(cleanup):
    def create(address):
        manager = Manager(address)
        cleanup.enter_context(manager.socket)
        return manager

    return create


def test_ready_watchdog_reload_and_stop(pipeline, new_manager, tmp_path):
    pipeline.command = [sys.executable, "-c", WITH_A_FAULT.format(fault="time.sleep(0.05)")]
    pipeline.configure(state_dir=None)
    systemd = new_manager(str(tmp_path / "notify"))
    daemon = pipeline.start(env={**systemd.environment, "STATE_DIRECTORY": str(tmp_path)}, wait=False)
    systemd.expect("READY=1")
    assert daemon.is_ready()
    assert (tmp_path / pipeline.name / "checkpoint.json").exists()
    systemd.expect("WATCHDOG=1")

    fault = pipeline.write("fault", "")
    wait_until(systemd.falls_silent)
    fault.unlink()
    systemd.expect("WATCHDOG=1")

    for text in ("", "[broken"):
        pipeline.listeners(text, "new")
        daemon.signal(signal.SIGHUP)
        systemd.expect("RELOADING=1")
        systemd.expect("READY=1")
    daemon.signal(signal.SIGTERM)
    systemd.expect("STOPPING=1")
    assert daemon.wait() == 0


def test_a_standby_and_an_outage_at_start_count_as_ready_and_alive(pipeline, new_manager, proxy, mysql):
    pipeline.use(mysql=(link := proxy(mysql)))
    leader = pipeline.start()
    systemd = new_manager(f"@{pipeline.name}")
    standby = pipeline.start(env=systemd.environment, wait=False)
    systemd.expect("READY=1")
    systemd.expect("WATCHDOG=1")
    assert standby.get("/readyz").status_code == 503
    assert (standby.stop(), leader.stop()) == (0, 0)
    systemd.expect("STOPPING=1")

    link.cut(refuse=True)
    daemon = pipeline.start(env=systemd.environment, wait=False)
    heard = systemd.expect("READY=1") + systemd.expect("WATCHDOG=1") + systemd.expect("WATCHDOG=1")
    assert any(message.startswith("STATUS=capture: MySQL at") for message in heard)
    assert (daemon.get("/healthz").status_code, daemon.get("/readyz").status_code) == (200, 503)
    link.thaw()
    systemd.expect("STATUS=working")


def test_an_unexpected_exception_is_logged_without_locals_and_exits_1(pipeline):
    pipeline.command = [sys.executable, "-c", WITH_A_FAULT.format(fault="1 / 0")]
    daemon = pipeline.start()
    pipeline.write("fault", "")
    assert daemon.wait() == 1
    lines = [json.loads(line) for line in daemon.log.splitlines()]
    assert any("ZeroDivisionError" in line.get("exception", "") for line in lines)
    assert lines[-1]["event"] == "`capture` failed unexpectedly: ZeroDivisionError."
    assert "a-local" not in daemon.log
