"""Builds a new index beside the live one, and then gives it the live one's name in one step.

While the new index carries the rebuild alias, every worker writes each change to both.
"""

import time
import zlib
from datetime import UTC, datetime
from typing import Any

from cdc.apply.search.index import create_index
from cdc.apply.search.target import SearchTarget
from cdc.apply.views.paging import KeyPage
from cdc.apply.views.target import Rejected
from cdc.apply.views.view import View
from cdc.errors import CdcError, UsageError

_RUNNING_SEARCHES_SECONDS = 2  # deleting the old index would fail those that began on it


class LostDocumentError(CdcError):
    """The new index refuses a document that the live one has."""


class Rebuild:
    def __init__(self, view: View, *, restart: bool) -> None:
        """Begins one, or takes up one that was interrupted."""
        if not isinstance(target := view.target, SearchTarget):
            raise UsageError(f"--rebuild is for a view with an `index`, and `{view.spec.name}` has none.")
        self._target = target
        self._alias = target.rebuild_alias
        spec = target.spec
        target.look()
        if (old := target.index) and old.name == spec.index and not (old.is_wholly_ours or view.adopts):
            for each in target.views:
                with view.another(each) as beside:
                    _refuse_to_lose_foreign_documents(beside)
        # The name tells whether an interrupted rebuild was for the view and the mapping as they are now.
        designs = sorted(repr((each.fingerprint(), each.mapping, each.settings)) for each in target.views)
        design = f"-{zlib.crc32(''.join(designs).encode()):08x}"
        if target.rebuilding and (restart or not target.rebuilding.name.endswith(design)):
            target.client.request("DELETE", f"/{target.rebuilding.name}", absent=[404])
            target.look()
        if not target.rebuilding:
            name = f"{spec.index}-{datetime.now(UTC):%Y%m%d-%H%M%S%f}"[:-3] + design
            create_index(target.client, target.views, name, self._alias)
            target.look()
        assert target.rebuilding
        self._new = target.rebuilding
        # Each view of the index, and the same writing to the new index alone.
        self.name = self._new.name
        self.views = [(each, each.model_copy(update={"index": self.name})) for each in target.views]

    def note_rejections(self, live: View, rejected: Rejected) -> None:
        """Raise if search would lose a document that it has now."""
        if lost := next(iter(live.target.fetch(list(rejected))), None):
            raise LostDocumentError(
                f"The new index refuses the document {lost}, which the live one has: {rejected[lost]}",
                "The live index is untouched. Correct the view's `mapping`, and rebuild again.",
            )

    def abandon(self) -> None:
        """Only once the backfill has ended: one of its writes would make the index again."""
        self._target.client.request("DELETE", f"/{self._new.name}", absent=[404])

    def finish(self) -> str | None:
        """Switch to the new index. Returns the old one's name if that is someone else's, and so is kept."""
        target, new = self._target, self._new.name
        target.forget()
        target.look()
        if not target.rebuilding or target.rebuilding.uuid != self._new.uuid:
            raise CdcError(f"The new index {new} was removed during the rebuild.", "Rebuild again.")
        target.client.request("POST", f"/{new}/_refresh")
        old = target.index
        aliases: dict[str, Any] = {target.spec.index: {}} | (old.aliases if old else {})
        actions: list[dict[str, Any]] = [
            {"remove": {"index": new, "alias": self._alias}},
            *({"add": {"index": new, "alias": name, **options}} for name, options in aliases.items()),
        ]
        if old and old.name == target.spec.index:
            # An alias can take an index's name only in the step that deletes it.
            actions.append({"remove_index": {"index": old.name}})
            old = None
        elif old:
            actions += ({"remove": {"index": old.name, "alias": name}} for name in old.aliases)
        target.client.request("POST", "/_aliases", {"actions": actions})
        if old and old.is_ours:
            time.sleep(_RUNNING_SEARCHES_SECONDS)
            target.client.request("DELETE", f"/{old.name}", absent=[404])
        return old.name if old and not old.is_ours else None


def _refuse_to_lose_foreign_documents(view: View) -> None:
    """An index that has the view's name as its own is deleted at the switch."""
    for page in view.stored_keys():
        foreign = [key for key, is_ours in view.authorship(page).items() if not is_ours]
        for entries in view.in_parts(KeyPage(foreign), lambda some: [view.entries(some)], {}):
            if lost := [key for key, entry in entries.items() if entry is None]:
                raise CdcError(
                    f"A rebuild deletes {view.spec.destination()}, which has documents that the view did not "
                    f"write and that MySQL does not have, such as {lost[0]!r}.",
                    f"`cdc verify {view.spec.name}` lists them. If they should go, add --adopt.",
                )
