"""Redis that keeps nothing on disk, unless its options say otherwise."""

from cdc.sandbox.packages import install
from cdc.sandbox.server import Server


class Redis(Server):
    """`options` are added to redis-server's command line at each start: `Redis("--appendonly", "yes")`."""

    url_form = "redis://{host}:{port}/0"
    program = "redis"

    def __init__(self, *options: str) -> None:
        self.prefix = install(self.program)
        super().__init__(self.program)
        self.options = list(options)
        # Sentinel mode refuses to start without a file that it can rewrite.
        self.config_file = self.write("redis.conf", f"bind {self.host}\nport {self.port}\n")

    def command(self) -> list[str]:
        server = f"{self.prefix}/bin/{self.program}-server"
        return [server, str(self.config_file), "--save", "", *self.options]


class Valkey(Redis):
    program = "valkey"
