"""/manager/create and /manager/importAll, as the shop's search service has them."""

import threading
from collections import Counter
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import falcon

from cdc.apply.search.spec import SearchViewSpec
from cdc.config.declarations import Pipeline
from cdc.errors import CdcError, OutageError

if TYPE_CHECKING:
    from cdc.apply.views.view import OpenView, View


_OK, _ERROR, _ACCESS_ERROR = 20000, 20001, 20003  # the `code` of the shop's replies


def add_manager_routes(app: Any, pipeline: Pipeline, open_view: "OpenView", resources: object) -> None:
    app.add_route("/manager/create", _Manager(pipeline, open_view, _create))
    app.add_route("/manager/importAll", _Manager(pipeline, open_view, _import_all))


class _Manager:
    """Does one thing to every search view, and answers when it is done."""

    def __init__(self, pipeline: Pipeline, open_view: "OpenView", action: Callable[["View"], str]) -> None:
        self._pipeline, self._open_view, self._action = pipeline, open_view, action
        self._running = threading.Lock()

    def on_get(self, request: falcon.Request, response: falcon.Response) -> None:
        status, message = self._answer(request)
        code = {200: _OK, 401: _ACCESS_ERROR}.get(status, _ERROR)
        response.status = status
        response.media = {"flag": code == _OK, "code": code, "message": message}
        if status == 401:
            response.set_header("WWW-Authenticate", "Bearer")

    on_post = on_get

    def _answer(self, request: falcon.Request) -> tuple[int, str]:
        settings = self._pipeline.settings.http
        specs = [spec for spec in self._pipeline.consumers if isinstance(spec, SearchViewSpec)]
        if not settings.token:
            return 404, "This is off until `token` is set in [http]."
        if not settings.accepts(request.auth):
            return 401, "This needs the header `Authorization: Bearer TOKEN`, with the `token` of [http]."
        if not specs:
            return 404, "No view has an `index`."
        if not self._running.acquire(blocking=False):
            return 409, "An earlier request is still at work."
        try:
            return 200, " ".join(self._act_on(spec) for spec in specs)
        except CdcError as error:
            return 503 if isinstance(error, OutageError) else 500, error.message
        finally:
            self._running.release()

    def _act_on(self, spec: SearchViewSpec) -> str:
        with self._open_view(spec, self._pipeline) as view:
            return (
                f"{spec.index}: {'its table does not exist yet' if view.is_idle() else self._action(view)}."
            )


def _create(view: "View") -> str:
    from cdc.apply.search.target import SearchTarget

    assert isinstance(view.target, SearchTarget)
    view.target.ensure_index()
    return "the index exists"


def _import_all(view: "View") -> str:
    from cdc.apply.views.backfill import backfill
    from cdc.apply.views.view import FATES

    keys, rejected, counts = 0, 0, Counter[str]()
    for step in backfill(view, remove_extras=True):
        keys, rejected, counts = keys + step.page.size, rejected + len(step.rejected), counts + step.counts
    if rejected:
        raise CdcError(f"{rejected} of {keys} keys were refused. `cdc sync {view.spec.name}` says why.")
    return f"{keys} keys imported ({', '.join(f'{counts[fate]} {fate}' for fate in FATES)})"
