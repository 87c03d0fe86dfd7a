"""The demo's servers, project folder and daemon, and the telling of what they do."""

import copy
import json
import os
import shlex
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from textwrap import dedent, indent
from typing import Any, Self, TypeVar

import httpx
import redis
from rich.console import Console
from rich.text import Text

from cdc.errors import CdcError
from cdc.sandbox import MySQL, OpenSearch, RabbitMQ, Redis, Server, free_port, packages
from cdc.sandbox.lifeline import ProcessGroup, ScratchFolder

PATIENCE_SECONDS = 90


class Narrator:
    def __init__(self) -> None:
        self.console = Console(highlight=False, markup=False, emoji=False, soft_wrap=True)
        self.checks = 0
        self._scenes = 0

    def heading(self, text: str) -> None:
        self.console.print(f"\n{text}", style="bold")

    def scene(self, title: str) -> None:
        self._scenes += 1
        self.heading(f"{self._scenes}. {title}")

    def say(self, text: str, style: str = "") -> None:
        self.console.print(indent(dedent(text).strip("\n"), "   "), style=style)

    def action(self, prompt: str, text: str) -> None:
        lines = dedent(text).strip().replace("\n", "\n" + " " * (len(prompt) + 4))
        self.console.print(Text.assemble((f"   {prompt} ", "dim"), (lines, "cyan")))

    def done(self, text: str) -> None:
        self.console.print(Text.assemble(("   ✓ ", "bold green"), text))

    def expect(self, subject: str, read: Callable[[], object], wanted: object, *, once: bool = False) -> None:
        """Waits until `read` gives `wanted`, and shows what it read. With `once`, the first read must."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (found := read()) != wanted:
            if once or time.monotonic() > deadline:
                raise CdcError(f"The demo failed. {subject}: found {_shown(found)}, not {_shown(wanted)}.")
            time.sleep(0.05)
        self.checks += 1
        self.done(f"{subject}: {_shown(found)}")


def _shown(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


S = TypeVar("S", bound=Server)

_CDC = [sys.executable, "-m", "cdc"]
_PACKAGES = ("mysql-8.4", "rabbitmq", "redis", "opensearch-2")


class Stage:
    """All that it starts is stopped and deleted by `cleanup`."""

    def __init__(self, tell: Narrator, cleanup: ExitStack) -> None:
        self.tell = tell
        self.cleanup = cleanup
        if not all(map(packages.is_cached, _PACKAGES)):
            tell.say(f"The first run downloads about 500 MB into {packages.cache_directory()}.", "dim")
        self.mysql = self.start_server("MySQL", MySQL())
        self.rabbitmq = self.start_server("RabbitMQ", RabbitMQ())
        self.redis_server = self.start_server("Redis", Redis())
        self.opensearch = self.start_server("OpenSearch", OpenSearch())
        self.edges: list[Server] = []
        self.mysql.load_shop_schema()
        self.redis = cleanup.enter_context(redis.Redis.from_url(self.redis_server.url))
        self.http = cleanup.enter_context(httpx.Client(trust_env=False, timeout=30))

        folder = ScratchFolder("cdc-demo-")
        cleanup.callback(folder.remove)
        self.folder = folder.path
        self.log_file = self.folder / "cdc.log"
        self.listen = f"127.0.0.1:{free_port()}"
        self._daemons = cleanup.enter_context(ProcessGroup())
        # The user's own CDC_* variables would point the demo at real servers.
        self._environment = {name: text for name, text in os.environ.items() if not name.startswith("CDC_")}

    def start_server(self, name: str, server: S) -> S:
        self.cleanup.enter_context(server)
        self.tell.done(f"{name:<11}{server.host}:{server.port}")
        return server

    def another_project(self, name: str) -> Self:
        """On the same servers, with a folder, a port and a daemon of its own."""
        other = copy.copy(self)
        other.folder, other.listen = self.folder / name, f"127.0.0.1:{free_port()}"
        self.tell.action("$", f"mkdir -p {name}/listeners && cd {name}")
        (other.folder / "listeners").mkdir(parents=True)
        return other

    def settings(self, name: str, **servers: Server) -> str:
        sections = [f'[{section}]\nurl = "{server.url}"\n' for section, server in servers.items()]
        return "\n".join([f'name = "{name}"\n', *sections, f'[http]\nlisten = "{self.listen}"\n'])

    def write(self, name: str, text: str) -> None:
        self.tell.action("$", f"cat > {name}")
        self.tell.say(text, "dim")
        (self.folder / name).write_text(text, encoding="utf-8")

    def sql(self, statement: str) -> None:
        self.tell.action("mysql>", statement)
        self.mysql.execute(statement)

    def cdc(self, *arguments: str, exit_code: int = 0) -> str:
        """Runs a command and shows its output."""
        self.tell.action("$", shlex.join(["cdc", *arguments]))
        result = subprocess.run(
            [*_CDC, *arguments], cwd=self.folder, env=self._environment, capture_output=True, text=True
        )
        if result.stdout:
            self.tell.say(result.stdout, "dim")
        if result.returncode != exit_code:
            raise CdcError(
                f"The demo failed. cdc {arguments[0]} exited with {result.returncode}, not {exit_code}.\n"
                + result.stderr
            )
        return result.stdout

    def start_daemon(self) -> None:
        self.tell.action("$", "cdc run &")
        with self.log_file.open("ab") as log:
            self.daemon = self._daemons.spawn(
                [*_CDC, "run"], cwd=self.folder, env=self._environment, stdout=log, stderr=log
            )
        deadline = time.monotonic() + PATIENCE_SECONDS
        while self.daemon.poll() is None and time.monotonic() < deadline:
            with suppress(httpx.TransportError):
                if self.http.get(f"http://{self.listen}/readyz").is_success:
                    self.tell.done(f"ready, as process {self.daemon.pid}")
                    return
            time.sleep(0.05)
        raise CdcError("The demo failed. cdc run did not become ready.")

    def kill_daemon(self) -> None:
        self.tell.action("$", f"kill -9 {self.daemon.pid}")
        self.daemon.kill()
        self.daemon.wait()

    def expect_backfilled(self, view: str) -> None:
        def read() -> bool:
            return (
                f'cdc_view_refills_total{{view="{view}"}}'
                in self.http.get(f"http://{self.listen}/metrics").text
            )

        self.tell.expect(f"{view} has caught up since the restart", read, True)

    def expect_ads(self, position: str, wanted: list[dict[str, str]]) -> None:
        def read() -> Any:
            return json.loads(self.redis.get(f"ad_{position}") or "null")

        self.tell.expect(f"Redis ad_{position}", read, wanted)

    def expect_search(self, word: str, wanted: dict[str, str]) -> None:
        """The shop's keyword search gives these SKU ids and names."""

        def read() -> dict[str, str]:
            index = f"{self.opensearch.url}/skuinfo"
            self.http.post(f"{index}/_refresh")
            reply = self.http.post(
                f"{index}/_search", json={"query": {"match": {"name": word}}, "sort": "id"}
            )
            hits = reply.raise_for_status().json()["hits"]["hits"]
            return {hit["_id"]: hit["_source"]["name"] for hit in hits}

        self.tell.expect(f"search for {word}", read, wanted)
