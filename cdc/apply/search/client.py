"""Requests to Elasticsearch or OpenSearch. Failures leave here as our own."""

from collections.abc import Collection
from contextlib import suppress
from functools import cached_property
from typing import Any

import httpx
import msgspec

from cdc.apply.http.client import describe_failure, is_certificate_failure, open_client
from cdc.apply.search.spec import ElasticsearchSettings
from cdc.apply.views.target import BusyError
from cdc.errors import CdcError, ConfigError, OutageError

_TIMEOUT_SECONDS = 60
# The index is there or will be, and takes no writes for now: a full disk, a closed index, no shard.
_PASSING = ("cluster_block_exception", "index_closed_exception", "index_not_found_exception")


class RequestRefusedError(ConfigError):
    """The server understood a request, and will never carry it out."""

    def __init__(self, server: str, status: int, error: Any) -> None:
        self.status = status
        self.kind = error.get("type", "") if isinstance(error, dict) else ""
        self.reason = f"{server} answered {status}: {_explained(error)}"
        super().__init__(self.reason, "Check the view's `index`, `mapping` and `settings`.")


class ForbiddenError(ConfigError):
    """The account lacks a privilege."""


class UnreadableReplyError(ConfigError):
    """It is not the JSON that was expected."""


class SearchClient:
    def __init__(self, settings: ElasticsearchSettings) -> None:
        self.name = f"Elasticsearch at {settings.address}"
        self._settings = settings
        headers = {"Accept-Encoding": "identity"}  # compressing replies costs the server more than it saves
        if settings.api_key:
            headers["Authorization"] = f"ApiKey {settings.api_key.get_secret_value()}"
        self._http = open_client(settings.address, settings, _TIMEOUT_SECONDS, headers)

    def close(self) -> None:
        self._http.close()

    @cached_property
    def _version(self) -> dict[str, Any]:
        about = self.request("GET", "/", absent=[400, 404, 405])
        version = about.get("version") if isinstance(about, dict) else self._version_of_node()
        if not (isinstance(version, dict) and "number" in version):
            raise self._wrong_server()
        return version

    def _version_of_node(self) -> dict[str, Any] | None:
        """From Elasticsearch 8 on, `GET /` is answered by a module that a build may lack."""
        about = self.request("GET", "/_nodes/_local", absent=[400, 404, 405], filter_path="nodes.*.version")
        with suppress(AttributeError, LookupError, TypeError, ValueError):
            (node,) = about["nodes"].values()
            if int(node["version"].split(".")[0]) >= 8:
                return {"number": node["version"]}
        return None

    @property
    def has_mapping_types(self) -> bool:
        """Elasticsearch before 7 has them. OpenSearch began at 7.10 and counts from 1 again."""
        version = self._version
        return version.get("distribution") != "opensearch" and int(version["number"].split(".")[0]) < 7

    @property
    def is_before_6_2(self) -> bool:
        """It may take neither well-known text for a shape, nor a number with a point for a date."""
        return self.has_mapping_types and bool(self._version["number"].startswith(("5.", "6.0.", "6.1.")))

    @property
    def is_serverless(self) -> bool:
        return self._version.get("build_flavor") == "serverless"

    def put_mapping(self, path: str, mapping: dict[str, Any]) -> None:
        """`path` is /INDEX, or /INDEX/TYPE where there are mapping types."""
        index, _, kind = path[1:].partition("/")
        self.request("PUT", f"/{index}/_mapping/{kind}".rstrip("/"), mapping)

    def count(self, index: str, query: dict[str, Any] | None = None) -> int:
        """Of all that was written before the call. An index that does not exist has none."""
        self.refresh(index)
        return self._count(index, query)

    def _count(self, index: str, query: dict[str, Any] | None = None) -> int:
        reply = self.request("POST", f"/{index}/_count", query and {"query": query}, absent=[404])
        if reply is None:
            return 0
        self.require_every_shard(reply)
        return int(reply["count"])

    def refresh(self, index: str) -> None:
        """Searches see only what was written before the last refresh."""
        self._count(index)  # fails at once for a missing shard, which a refresh would wait a minute for
        if reply := self.request("POST", f"/{index}/_refresh", absent=[404]):
            self._require_no_failed_shard(reply)

    def require_every_shard(self, reply: dict[str, Any]) -> None:
        """A shard that no node holds is left out of a search, and is not counted as failed."""
        shards = reply["_shards"]
        if shards["failed"] or shards["successful"] < shards["total"]:
            raise self._away(f"searched only {shards['successful']} of {shards['total']} shards")
        if reply.get("timed_out"):
            raise self._away("ended a search before it was complete")

    def request(
        self,
        method: str,
        path: str,
        body: Any = None,
        *,
        absent: Collection[int] = (),
        form: Any = Any,
        **parameters: str,
    ) -> Any:
        """The reply's JSON as `form`, or None for a status in `absent`. Bytes are sent as JSON lines."""
        is_lines = isinstance(body, bytes)
        try:
            reply = self._http.request(
                method,
                path,
                params=parameters,
                content=body if is_lines or body is None else msgspec.json.encode(body),
                headers={"Content-Type": "application/x-ndjson" if is_lines else "application/json"},
            )
        except httpx.RequestError as error:
            if is_certificate_failure(error):
                raise self._settings.certificate_error(self.name) from None
            raise self._away(f"does not answer: {describe_failure(error)}") from None
        # A reply and its stream refer to each other, which would keep both bodies until a collection.
        del reply.stream
        if reply.status_code in absent:
            return None
        try:
            answer = msgspec.json.decode(reply.content, type=form if reply.is_success else Any)
        except ValueError:
            if reply.is_success:
                raise self._wrong_server() from None
            answer = None
        if reply.is_success:
            return answer
        cause = answer.get("error") if isinstance(answer, dict) else None
        if isinstance(answer, dict) and not cause:  # such a reply takes the status of a shard's failure
            self._require_no_failed_shard(answer)
        raise self.failure(reply.status_code, cause or reply.reason_phrase)

    def failure(self, status: int, error: Any) -> CdcError:
        """What an error means, whether it is a whole request's or one bulk item's."""
        refusal = RequestRefusedError(self.name, status, error)
        if refusal.kind in _PASSING or status >= 500 or status in (404, 408):
            return self._away(f"answered {status}: {_explained(error)}")
        if status == 429:
            return BusyError(f"{self.name} is overloaded, and asks for a pause (429).")
        if status in (401, 403):
            return (ForbiddenError if status == 403 else ConfigError)(
                refusal.reason,
                "Check the user and password in [elasticsearch] url, or `api_key`. The account needs "
                "`manage`, `read` and `write` on INDEX*. On the cluster it needs `monitor`, "
                "or for OpenSearch `cluster_monitor` and `cluster_composite_ops`.",
            )
        return refusal

    def _require_no_failed_shard(self, reply: dict[str, Any]) -> None:
        """One fails if its index is closed, or its node leaves, in the middle of a request."""
        if failed := reply.get("_shards", {}).get("failed"):
            raise self._away(f"says that {failed} of the index's shards failed")

    def _away(self, problem: str) -> OutageError:
        return OutageError(
            "elasticsearch",
            f"{self.name} {problem.rstrip('.')}.",
            "Check that it is running and has disk to spare, and the host and port in [elasticsearch] url.",
        )

    def _wrong_server(self) -> UnreadableReplyError:
        return UnreadableReplyError(
            f"{self.name} does not answer as Elasticsearch or OpenSearch does.",
            "Check the host, port and path in [elasticsearch] url.",
        )


def _explained(error: Any) -> str:
    if not isinstance(error, dict):
        return str(error)
    cause = f" ({_explained(error['caused_by'])})" if "caused_by" in error else ""
    return f"{error.get('type')}: {error.get('reason')}{cause}"
