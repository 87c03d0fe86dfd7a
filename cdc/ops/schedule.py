"""`[verify] every`: the daemon verifies its views by itself."""

import time
from contextlib import suppress
from itertools import islice

from cdc import backends
from cdc.config.declarations import Pipeline
from cdc.config.views import ViewSpec, views_of
from cdc.errors import CdcError
from cdc.logs import log
from cdc.mysql.database import Database
from cdc.state.store import DamagedStateError, Document, open_store
from cdc.transport.choice import connect
from cdc.worker import Worker

_DOCUMENT = "verified"
_BEAT_SECONDS = 2
_KEYS_LOGGED = 10


def verify_on_schedule(pipeline: Pipeline, worker: Worker) -> None:
    """Runs until it is stopped, if there is a schedule. One process of a pipeline does the work."""
    if every := pipeline.settings.verify.every:
        worker.working()
        with worker.containing_faults():
            _keep_schedule(pipeline, worker, every)


class Rounds(Document):
    """When each view was last verified, or first scheduled. A restart must not begin the wait again."""

    times: dict[str, float]


def _keep_schedule(pipeline: Pipeline, worker: Worker, every: float) -> None:
    settings = pipeline.settings
    with connect(pipeline, worker.name) as transport, Database(settings.mysql) as database:
        store = open_store(settings, database.query)
        worker.working()
        while not transport.locks.acquire("scheduled.verify"):
            worker.sleep(_BEAT_SECONDS)
        views, stored = views_of(pipeline), None
        with suppress(DamagedStateError):
            stored = store.load(_DOCUMENT, Rounds)
        now, known = time.time(), stored.times if stored else {}
        rounds = Rounds({name: min(known.get(name, now), now) for name in views})
        while True:
            try:
                store.save(_DOCUMENT, rounds)
            except CdcError as error:
                log.warning("a restart will delay the scheduled verify", reason=error.message)
            database.close()
            name = min(rounds.times, key=rounds.times.__getitem__)
            while (left := rounds.times[name] + every - time.time()) > 0:
                worker.sleep(min(left, _BEAT_SECONDS))
            transport.check()  # another process may have taken over
            try:
                _verify(views[name], pipeline, worker)
            except CdcError as error:
                worker.report(error, view=name)
            worker.working()
            rounds.times[name] = time.time()


def _verify(spec: ViewSpec, pipeline: Pipeline, worker: Worker) -> None:
    from cdc.apply.views.backfill import left_alone
    from cdc.apply.views.verify import Verification
    from cdc.apply.views.view import FATES

    with backends.open_view(spec, pipeline, worker) as view:
        if view.is_idle():
            return
        verification = Verification(view, repair=pipeline.settings.verify.repair)
        differences = (each for each in verification.differences() if not each.foreign)
        keys = [difference.key for difference in islice(differences, _KEYS_LOGGED)]
        found = len(keys) + sum(1 for _ in differences)
    counts = {fate: verification.counts[fate] for fate in FATES}
    if counts["foreign"]:
        worker.report(left_alone(spec.name, counts["foreign"]))
    if not found:
        log.info("verified", view=spec.name, checked=verification.checked, **counts)
        return
    remaining = verification.remaining.total() - counts["foreign"]
    problem = (
        f"Drift in the view `{spec.name}`: {found} entries differed from MySQL, and {remaining} still do."
    )
    hint = f"`cdc verify {spec.name} --repair` lists and repairs them." if remaining else None
    worker.report(CdcError(problem, hint), keys=keys, **counts)
