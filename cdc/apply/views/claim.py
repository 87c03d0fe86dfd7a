"""Whose a target is. A view records its claim there, and writes only while no other's stands."""

import time
from contextlib import suppress

import msgspec

from cdc.apply.views.connections import PooledDatabase
from cdc.apply.views.target import Claim, Target
from cdc.config.declarations import Pipeline
from cdc.config.views import ViewSpec, views_of
from cdc.errors import CdcError, ConfigError
from cdc.mysql.server import Server, ancestors, clock_micros
from cdc.state.checkpoint import Checkpoint, load_checkpoint
from cdc.state.lease import is_leased
from cdc.state.store import open_store

_TRUSTED_SECONDS = 2

# By pipeline and place. A claim goes with its target, and a backup may bring back what was written under it.
_earliest_since: dict[tuple[str, str], int] = {}


class ClaimedError(ConfigError):
    """The target is another view's."""


class Claimant:
    def __init__(self, spec: ViewSpec, pipeline: Pipeline, database: PooledDatabase, target: Target) -> None:
        self._spec, self._pipeline, self._database, self._target = spec, pipeline, database, target
        self._held: tuple[Claim, int] | None = None  # a new connection may have reached another server
        self._trusted_until = 0.0

    def check(self) -> None:
        """Raise if the target is another's. Changes nothing."""
        self._successor(self._target.claim(), adopt=False)

    def hold(self, *, adopt: bool = False) -> None:
        """Check it, and record the claim. The target is asked again only every few seconds."""
        if time.monotonic() < self._trusted_until and not adopt:
            return
        stored = self._target.claim()
        if adopt or not self._held or self._held != (stored, self._database.resets):
            claim = self._successor(stored, adopt)
            if not claim.adopted:
                since = min(
                    claim.since, _earliest_since.get(key := (claim.pipeline, claim.place), claim.since)
                )
                _earliest_since[key], claim = since, msgspec.structs.replace(claim, since=since)
            if claim != stored:
                self._target.store_claim(claim)
            self._held = claim, self._database.resets
        self._trusted_until = time.monotonic() + _TRUSTED_SECONDS

    def _successor(self, stored: Claim | None, adopt: bool) -> Claim:
        """The claim that should stand from now on."""
        settings, server = self._pipeline.settings, Server.describe(self._database)
        checkpoint = None
        with suppress(CdcError):  # a worker need not be able to read capture's state
            checkpoint = load_checkpoint(open_store(settings, self._database.query))
        # A checkpoint of another server speaks for nothing here.
        state_id = checkpoint.pipeline_id if checkpoint and checkpoint.server == server.identity else None
        ours = Claim(
            pipeline=settings.name,
            view=self._spec.name,
            place=self._spec.destination(),
            address=str(self._database.address),
            server=server.identity,
            host=server.host,
            ancestors=sorted(ancestors(self._database, server)),
            pipeline_id=state_id,
            adopted=adopt,
        )
        if adopt:
            return ours
        if stored is None:
            if self._ran_without_claims(checkpoint):
                return ours
            if self._target.is_marked_by_another():
                raise self._refusal("a view of another pipeline, or with another query, has filled")
            return msgspec.structs.replace(ours, since=clock_micros(self._database))
        if not (self._is_our_view(stored) and _same_source(stored, ours)):
            holder = f"the view `{stored.view}` of the pipeline `{stored.pipeline}`"
            raise self._refusal(f"{holder} holds, from MySQL at {stored.address} ({stored.server})")
        kept: dict[str, object] = {
            "since": stored.since,
            "adopted": stored.adopted,
            "pipeline_id": state_id or stored.pipeline_id,
        }
        if not self._has_left(stored):
            kept["view"] = stored.view  # the views of one index have one claim
        successor = msgspec.structs.replace(ours, **kept)
        # Workers may reach one server by different addresses, and must not rewrite the claim in turn.
        return stored if msgspec.structs.replace(successor, address=stored.address) == stored else successor

    def _is_our_view(self, stored: Claim) -> bool:
        """A view that is renamed, or that takes another's place, keeps the target."""
        is_beside = stored.view == self._spec.name or stored.place == self._spec.destination()
        return stored.pipeline == self._pipeline.settings.name and (is_beside or self._has_left(stored))

    def _has_left(self, stored: Claim) -> bool:
        holder = views_of(self._pipeline).get(stored.view)
        return holder is None or holder.destination() != stored.place

    def _ran_without_claims(self, checkpoint: Checkpoint | None) -> bool:
        if checkpoint is None:  # a worker on another machine, or a pipeline that has never run
            return is_leased(self._database, self._pipeline.settings)
        return checkpoint.predates_claims or (checkpoint.pipeline_id is None and bool(checkpoint.listeners))

    def _refusal(self, holds: str) -> ClaimedError:
        spec = self._spec
        return ClaimedError(
            f"{spec.origin} writes to {spec.destination()}, which {holds}.",
            f"Give this view a place of its own. To take that one over, stop its holder and run "
            f"`cdc sync {spec.name} --adopt`, which removes what this view would not write.",
        )


def _same_source(stored: Claim, ours: Claim) -> bool:
    """The same server, one that this pipeline's checkpoint has moved to, or one with a common history."""
    if ours.pipeline_id and ours.pipeline_id == stored.pipeline_id:
        return True
    if stored.server == ours.server:
        return stored.host == ours.host
    return not {stored.server, *stored.ancestors}.isdisjoint({ours.server, *ours.ancestors})
