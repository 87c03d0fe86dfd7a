"""The search servers, and a client with which a test speaks to each in the same way."""

import httpx

from cdc.sandbox import Elasticsearch, OpenSearch
from cdc.sandbox.elasticsearch import RELEASES

WITH_SNAPSHOTS = (2, "path.repo: ['${OPENSEARCH_TMPDIR}']")
# By the name that `--search-server` takes: the arguments of `servers.get`.
SEARCH_SERVERS = {
    "opensearch-2": (OpenSearch, *WITH_SNAPSHOTS),
    "opensearch-3": (OpenSearch, 3),
    **{f"elasticsearch-{version}": (Elasticsearch, version) for version in RELEASES},
}
_ABSENT_FIELD_TYPES = {
    "5.6": {"date_nanos"},
    "6": {"date_nanos", "scaled_float"},
    **{version: {"geo_shape", "scaled_float"} for version in ("7", "8", "9")},
}
_SHAPES = "columns_type_where_it_has_no_values|geo_shape|inside_objects|whatever_the_srid|shape_in_metres"
_NO_SHAPES = {_SHAPES: "Maven Central's build has no geo_shape"}
_NO_CJK = {"field_added_to_the_mapping": "Maven Central's build has no cjk analyzer"}
_NO_NANOS = {"MICROSECOND": "it has no date_nanos"}
# The tests that must fail under `--search-server`, as patterns of their ids, with the reasons.
EXPECTED_FAILURES = {
    "elasticsearch-5.6": {
        **_NO_NANOS,
        "ingest pipeline": "an index cannot name its pipeline",
        "refusal_names.*boolean": "it takes any text for true",
        "refusal_names.*geo_point": "its error does not name the field",
    },
    "elasticsearch-6": {**_NO_NANOS, **_NO_CJK, "made3-ingest pipeline": "it has no final_pipeline"},
    **{f"elasticsearch-{version}": _NO_SHAPES | _NO_CJK for version in ("7", "8", "9")},
}


class SearchClient(httpx.Client):
    """Takes requests without mapping types, and adds `mapping_type` for a server that needs one."""

    def __init__(self, server, mapping_type="doc"):
        super().__init__(base_url=server.url, trust_env=False, verify=False, timeout=60)
        self.version = getattr(server, "version", None)
        self.mapping_type = mapping_type if getattr(server, "has_mapping_types", False) else None

    def has_field_type(self, kind):
        return kind not in _ABSENT_FIELD_TYPES.get(self.version, ())

    def request(self, method, url, *, json=None, **options):
        if self.mapping_type:
            url = url.replace("/_doc/", f"/{self.mapping_type}/")
            if json and "mappings" in json:
                json = json | {"mappings": {self.mapping_type: json["mappings"]}}
        return super().request(method, url, json=json, **options)

    def mapping(self, index):
        (described,) = self.get(f"/{index}").json().values()
        return described["mappings"][self.mapping_type] if self.mapping_type else described["mappings"]
