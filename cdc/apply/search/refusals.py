"""Why the server refused a document, with nothing from the document in it.

The server's own texts quote values, and name fields whose names came from rows.
"""

import re
from collections.abc import Collection, Iterator
from typing import Any

from cdc.apply.search.mapping import parents

# These are about the cluster or the account, and their texts help.
_NOT_ABOUT_THE_DOCUMENT = {
    "cluster_block_exception", "index_closed_exception", "index_not_found_exception", "security_exception",
    "unavailable_shards_exception",
}  # fmt: skip
# Faults that the type of the error does not tell apart.
_PHRASES = ("Limit of total fields", "Limit of mapping depth", "immense term", "out of range")
_FIELD_NAME = re.compile(
    r"""(?:field|parse|mapper|mapping for|within|introduction of|object|name) \[([^\]]+)\]|field="([^"]+)\""""
)


def without_values(error: Any, names: Collection[str]) -> Any:
    """The error of a bulk item in the same form. Only a field that is in `names` is named."""
    if not isinstance(error, dict):
        return {"type": "unknown", "reason": "the document is refused"}
    if error.get("type") in _NOT_ABOUT_THE_DOCUMENT:
        return {key: error.get(key) for key in ("type", "reason")}
    field = refused_field(error, names)
    subject = "the document" if field is None else f"the field `{field}`"
    kinds = [str(each.get("type")) for each in list(_chain(error))[1:]]
    causes = ", ".join([*kinds, *(phrase.lower() for phrase in _PHRASES if phrase in str(error))])
    return {"type": error.get("type"), "reason": f"{subject} is refused{f' ({causes})' if causes else ''}"}


def refused_field(error: Any, names: Collection[str]) -> str | None:
    """The field that the error is about, or the nearest one around it that is in `names`."""
    for cause in _chain(error):
        # The last names the object that the first was met in.
        found = ["".join(groups) for groups in _FIELD_NAME.findall(str(cause.get("reason")))]
        for path in found[::-1] if cause.get("type") == "strict_dynamic_mapping_exception" else found:
            if known := [each for each in (*parents(path), path) if each in names]:
                return known[-1]
    return None


def _chain(error: Any) -> Iterator[dict[str, Any]]:
    while isinstance(error, dict):
        yield error
        error = error.get("caused_by")
