"""One OpenSearch node, which stands in for Elasticsearch: conda-forge has no build of that."""

import shutil

import httpx

from cdc.sandbox.packages import install
from cdc.sandbox.server import Server, free_port

# Halves the CPU time of a start, at some cost in top speed.
QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")
# Stock options that fix the heap or the collector, or that write into the shared installation.
REPLACED_OPTIONS = ("-Xms", "-Xmx", "G1", "logs/", "HeapDump")


class OpenSearch(Server):
    """`settings` are further lines of opensearch.yml."""

    def __init__(
        self, version: int = 2, *settings: str, heap: str = "512m", quick_start: bool = True
    ) -> None:
        self.prefix = install(f"opensearch-{version}")
        self.home = self.prefix / "libexec/opensearch"
        (self.home / "plugins").mkdir(exist_ok=True)
        super().__init__(f"opensearch-{version}")
        shutil.copytree(self.home / "config", self.directory / "config")
        stock = (self.home / "config/jvm.options").read_text().splitlines()
        kept = [line for line in stock if not any(option in line for option in REPLACED_OPTIONS)]
        java = [*kept, f"-Xms{heap}", f"-Xmx{heap}", *(QUICK_START if quick_start else ())]
        self.write("config/jvm.options", "\n".join(java) + "\n")
        lines = [
            "discovery.type: single-node",
            f"network.host: {self.host}",
            f"http.port: {self.port}",
            f"transport.port: {free_port()}",
            f"path.data: {self.directory}/data",
            f"path.logs: {self.directory}/logs",
            "cluster.routing.allocation.disk.threshold_enabled: false",
            *settings,
        ]
        self.write("config/opensearch.yml", "\n".join(lines) + "\n")

    def command(self) -> list[str]:
        return [f"{self.home}/bin/opensearch"]

    def is_ready(self) -> bool:
        if not super().is_ready():
            return False
        try:
            health = f"{self.url}/_cluster/health?wait_for_status=yellow&timeout=2s"
            return httpx.get(health, trust_env=False).is_success
        except httpx.TransportError:
            return False

    def environment(self) -> dict[str, str]:
        return super().environment() | {
            "JAVA_HOME": f"{self.prefix}/lib/jvm",
            "OPENSEARCH_PATH_CONF": f"{self.directory}/config",
            "OPENSEARCH_TMPDIR": str(self.directory),
        }
