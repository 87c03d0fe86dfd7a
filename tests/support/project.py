"""A user's folder with its cdc.toml, and the real `cdc` command run in it."""

import json
import os
import secrets
import signal
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import httpx
import tomli_w

from cdc.sandbox import free_port
from cdc.sandbox.lifeline import ProcessGroup
from cdc.sandbox.server import accepts_connections
from tests.support.usage import cpu_seconds, peak_megabytes
from tests.support.waiting import wait_until

REPOSITORY = Path(__file__).parents[2]


class Project:
    """`servers` maps sections of cdc.toml to a server or a URL: `Project(path, mysql=mysql)`."""

    def __init__(self, path, **servers):
        self.path = path
        self.name = f"test_{secrets.token_hex(4)}"
        self.command = [sys.executable, "-m", "cdc"]
        self.settings = {
            "name": self.name,
            "listeners": ["listeners"],
            "state_dir": "state",
            "http": {"listen": f"127.0.0.1:{free_port()}"},
        }
        self.daemons = []
        (path / "listeners").mkdir(parents=True, exist_ok=True)
        self.use(**servers)

    def use(self, **servers):
        """Points sections at servers or URLs: `project.use(mysql=mysql_flavor("mysql-5.7"))`."""
        self.configure(**{name: {"url": getattr(server, "url", server)} for name, server in servers.items()})

    def configure(self, **settings):
        """Sets keys of cdc.toml. A dict is merged into its section, and None removes a key."""
        _merge(self.settings, settings)
        self.write("cdc.toml", tomli_w.dumps(self.settings))

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text), encoding="utf-8")
        return path

    def listeners(self, text, name="test.toml"):
        """Writes a file into listeners/. A `name` with no suffix is a TOML file."""
        return self.write(f"listeners/{name if '.' in name else name + '.toml'}", text)

    def environment(self, env=None):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("CDC_")}
        return inherited | (env or {})

    def cdc(self, *arguments, env=None, timeout=120, **options):
        """Runs `cdc` to its end. `options`, such as `input` or `check`, go to `subprocess.run`."""
        options = {"cwd": self.path, "capture_output": True, "encoding": "utf-8", **options}
        if "input" not in options:
            options.setdefault("stdin", subprocess.DEVNULL)
        command = [*self.command, *map(str, arguments)]
        return subprocess.run(command, env=self.environment(env), timeout=timeout, **options)

    def tail(self, from_position, *arguments, env=None):
        """The changes from there to the binlog's end."""
        result = self.cdc("tail", "--from-position", from_position, "--no-follow", *arguments, env=env)
        assert result.returncode == 0, result.stderr
        # Not splitlines(), which also breaks at characters that JSON leaves unescaped.
        return [json.loads(line) for line in result.stdout.split("\n") if line]

    def start(self, *arguments, env=None, wait=True):
        """Starts `cdc run` with these arguments and, unless `wait` is false, waits for /readyz."""
        daemon = self.spawn("run", *(arguments[1:] if arguments[:1] == ("run",) else arguments), env=env)
        if wait:
            daemon.wait_until_ready()
        return daemon

    def spawn(self, *arguments, env=None):
        """Starts any `cdc` command in the background. One beside another gets its own HTTP port."""
        env = dict(env or {})
        listen = env.get("CDC_HTTP__LISTEN") or self.settings.get("http", {}).get("listen")
        if "CDC_HTTP__LISTEN" not in env and any(d.listen == listen and d.is_running() for d in self.daemons):
            listen = env["CDC_HTTP__LISTEN"] = f"127.0.0.1:{free_port()}"
        command = [*self.command, *map(str, arguments)]
        output = self.path / f"daemon-{len(self.daemons) + 1}"
        self.daemons.append(Daemon(command, self.path, self.environment(env), listen, output))
        return self.daemons[-1]

    def close(self):
        for daemon in self.daemons:
            daemon.kill()


class Daemon:
    """A running `cdc`. `log` is its stderr so far, and `output` its stdout."""

    def __init__(self, command, folder, environment, listen, output):
        self.listen = listen
        self.url = f"http://{listen}"
        self.log_file = output.with_suffix(".log")
        self.output_file = output.with_suffix(".out")
        self._group = ProcessGroup()
        with self.output_file.open("wb") as stdout, self.log_file.open("wb") as stderr:
            self.process = self._group.spawn(
                command, cwd=folder, env=environment, stdout=stdout, stderr=stderr
            )
        self.pid = self.process.pid

    @property
    def log(self):
        return self.log_file.read_text(encoding="utf-8", errors="replace")

    @property
    def output(self):
        return self.output_file.read_text(encoding="utf-8", errors="replace")

    def get(self, path, **options):
        # Plain HTTP: loading the CA bundle would cost more than the request.
        return httpx.get(self.url + path, trust_env=False, verify=False, **{"timeout": 30, **options})

    def is_running(self):
        return self.process.poll() is None

    def is_ready(self):
        try:
            return accepts_connections(int(self.listen.rpartition(":")[2])) and self.get("/readyz").is_success
        except httpx.TransportError:
            return False

    def wait_until_ready(self, timeout=90):
        wait_until(lambda: not self.is_running() or self.is_ready(), timeout)
        assert self.is_running(), f"cdc exited with {self.process.returncode}:\n{self.log}"

    def wait_for_log(self, text, count=1, timeout=60):
        wait_until(lambda: not self.is_running() or self.log.count(text) >= count, timeout)
        assert self.log.count(text) >= count, f"cdc exited without logging {text!r}:\n{self.log}"

    def wait(self, timeout=60):
        """The exit code."""
        return self.process.wait(timeout)

    def signal(self, number):
        self.process.send_signal(number)

    def stop(self, timeout=60):
        """Sends SIGTERM and returns the exit code."""
        self.signal(signal.SIGTERM)
        return self.wait(timeout)

    def kill(self):
        self._group.kill()

    def freeze(self):
        self.signal(signal.SIGSTOP)

    def thaw(self):
        self.signal(signal.SIGCONT)

    def peak_megabytes(self):
        return peak_megabytes(self.pid)

    def threads(self):
        return len(list(Path(f"/proc/{self.pid}/task").iterdir()))

    def cpu_seconds(self):
        return cpu_seconds(self.pid)


def _merge(settings, changes):
    for key, value in changes.items():
        if value is None:
            settings.pop(key, None)
        elif isinstance(value, dict):
            _merge(settings.setdefault(key, {}), value)
        else:
            settings[key] = str(value) if isinstance(value, Path) else value
