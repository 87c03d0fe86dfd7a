"""One OpenSearch node."""

from cdc.sandbox.packages import install
from cdc.sandbox.search_node import SearchNode


class OpenSearch(SearchNode):
    """`settings` are further lines of opensearch.yml."""

    program = "opensearch"

    def __init__(
        self, version: int = 2, *settings: str, heap: str = "512m", quick_start: bool = True
    ) -> None:
        self.prefix = install(f"opensearch-{version}")
        super().__init__(version, self.prefix / "libexec/opensearch", list(settings), heap, quick_start)

    def environment(self) -> dict[str, str]:
        return super().environment() | {
            "JAVA_HOME": f"{self.prefix}/lib/jvm",
            "OPENSEARCH_PATH_CONF": f"{self.directory}/config",
            "OPENSEARCH_TMPDIR": str(self.directory),
        }
