import re
import signal
from pathlib import Path
from types import SimpleNamespace

import pytest

from cdc.demo import scenes, stage
from cdc.errors import CdcError
from cdc.sandbox.server import accepts_connections
from tests.support.waiting import wait_until


def test_the_demo_passes_its_checks_and_leaves_nothing_behind(project):
    # The user's own settings must not reach the demo's daemon.
    demo = project.spawn("demo", "--keep", env={"CDC_MYSQL__URL": "not a URL"})
    wait_until(lambda: "Ctrl-C" in demo.output or not demo.is_running(), timeout=280)
    assert "All 28 checks passed" in demo.output, demo.output
    ports = {int(port) for port in re.findall(r"127\.0\.0\.1:(\d+)", demo.output)}
    folder = Path(re.search(r"Changes +cd (\S+) &&", demo.output)[1])
    assert len(ports) >= 8
    assert len(re.findall(r"/ad_read\?position=web_banner: .*jasmine", demo.output)) == 2
    library = demo.output.partition("It needs no broker")[2]
    assert re.findall(r"^ +\[(\w+)\]$", library, re.MULTILINE) == ["mysql", "redis", "http"]
    assert 'read once: {"title": "Moby-Dick", "copies": 2}' in library
    assert all(map(accepts_connections, ports))

    demo.signal(signal.SIGTERM)
    assert demo.wait() == 0
    wait_until(lambda: not any(map(accepts_connections, ports)))
    assert not folder.exists()


def test_without_nginx_the_demo_says_how_to_get_it(monkeypatch, capsys):
    monkeypatch.setattr(scenes, "find_nginx", lambda: None)
    scenes.serve_from_the_edge(SimpleNamespace(tell=stage.Narrator()))
    assert "apt-get install nginx-light libnginx-mod-http-lua" in capsys.readouterr().out


def test_an_effect_that_does_not_come_fails_the_demo(monkeypatch):
    monkeypatch.setattr(stage, "PATIENCE_SECONDS", 0)
    with pytest.raises(CdcError, match=r'Redis ad_x: found "old", not "new"'):
        stage.Narrator().expect("Redis ad_x", lambda: "old", "new")


def test_a_check_that_reads_once_gets_no_second_read():
    reads = iter(["old", "new"])
    with pytest.raises(CdcError, match='found "old"'):
        stage.Narrator().expect("Redis book:1", reads.__next__, "new", once=True)
