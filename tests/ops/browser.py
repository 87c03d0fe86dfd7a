"""Headless Chromium, driven over the WebDriver protocol."""

import base64
import os
import shutil
import subprocess

import httpx

from cdc.sandbox import free_port
from cdc.sandbox.lifeline import ProcessGroup
from cdc.sandbox.server import accepts_connections
from tests.support.waiting import wait_until

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--hide-scrollbars",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    *(["--no-sandbox"] if os.geteuid() == 0 else []),
]
TAB, ENTER, ESCAPE = "\ue004", "\ue007", "\ue00c"


class Browser:
    def __init__(self, profile):
        port = free_port()
        self._group = ProcessGroup()
        self._group.spawn(["chromedriver", f"--port={port}"], stdout=subprocess.DEVNULL)
        wait_until(lambda: accepts_connections(port))
        self._url = f"http://127.0.0.1:{port}/session"
        chromium = {"binary": shutil.which("chromium"), "args": [*FLAGS, f"--user-data-dir={profile}"]}
        wanted = {"goog:chromeOptions": chromium, "goog:loggingPrefs": {"browser": "WARNING"}}
        self._url += "/" + self._post("", capabilities={"alwaysMatch": wanted})["sessionId"]

    def close(self):
        self._group.kill()

    def open(self, url):
        self._post("/url", url=url)

    def evaluate(self, expression):
        return self._post("/execute/sync", script=f"return {expression}", args=[])

    def texts(self, selector):
        return self.evaluate(f"[...document.querySelectorAll({selector!r})].map((each) => each.innerText)")

    def resize(self, width, height=900):
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.devtools("Emulation.setDeviceMetricsOverride", **metrics)

    def press(self, keys):
        strokes = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        self._post("/actions", actions=[{"type": "key", "id": "keyboard", "actions": strokes}])

    def complaints(self):
        """Script errors, failed loads and what the content security policy blocked."""
        return [entry["message"] for entry in self._post("/se/log", type="browser")]

    def screenshot(self):
        return base64.b64decode(self.devtools("Page.captureScreenshot")["data"])

    def devtools(self, command, **parameters):
        return self._post("/goog/cdp/execute", cmd=command, params=parameters)

    def _post(self, path, **body):
        reply = httpx.post(self._url + path, json=body, timeout=120, trust_env=False, verify=False)
        assert reply.is_success, reply.text
        return reply.json()["value"]
