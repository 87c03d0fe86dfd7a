"""Debian's nginx, running the shipped edge with other addresses."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from cdc.sandbox.packages import SandboxError
from cdc.sandbox.server import Server

HOW_TO_INSTALL = "sudo apt-get install nginx-light libnginx-mod-http-lua lua-cjson lua-nginx-redis"

_NEEDED = ("/usr/lib/nginx/modules/ngx_http_lua_module.so", "/usr/share/lua/5.1/nginx/redis.lua")


def find_nginx() -> str | None:
    """The program, if it is installed with Lua and the Redis library."""
    program = shutil.which("nginx", path=f"/usr/sbin{os.pathsep}{os.environ.get('PATH', '')}")
    return program if all(Path(file).exists() for file in _NEEDED) else None


class Nginx(Server):
    """Runs a copy of `folder`, which is deploy/nginx. `redis` and `daemon` are host:port.

    `edits` maps text in its *.conf files to what replaces it. Signals reach only the master process.
    """

    def __init__(self, folder: Path, redis: str, daemon: str, edits: Mapping[str, str] | None = None) -> None:
        if not (program := find_nginx()):
            raise SandboxError("nginx with Lua is not installed.", f"On Debian or Ubuntu: {HOW_TO_INSTALL}")
        super().__init__("nginx")
        self.program = program
        shutil.copytree(folder / "lua", self.directory / "lua")
        for file in folder.glob("*.conf"):
            self.write(file.name, file.read_text(encoding="utf-8"))
        self.edit(
            {
                "127.0.0.1:8080": f"{self.host}:{self.port}",
                "127.0.0.1:6379": redis,
                "127.0.0.1:9180": daemon,
                "error_log error.log": "error_log stderr",
                "worker_processes auto": "worker_processes 2",
            }
        )
        self.edit(edits or {})

    def edit(self, edits: Mapping[str, str]) -> None:
        for old, new in edits.items():
            texts = {file.name: file.read_text(encoding="utf-8") for file in self.directory.glob("*.conf")}
            if not any(old in text for text in texts.values()):
                raise SandboxError(f"nginx's configuration has no `{old}` to replace.")
            for name, text in texts.items():
                self.write(name, text.replace(old, new))

    def command(self) -> list[str]:
        return [self.program, "-p", f"{self.directory}/", "-c", "nginx.conf", "-g", "daemon off;"]
