"""All checks, by subject. A server that fails hides only the checks that need it."""

from collections.abc import Iterator

from cdc.apply.views.checks import check_view
from cdc.apply.views.spec import ViewSpec
from cdc.backends import BACKENDS, backend_of, open_view
from cdc.binlog.source import Source
from cdc.config.declarations import ConsumerSpec, Pipeline
from cdc.config.settings import Settings
from cdc.errors import CdcError
from cdc.findings import Finding, advice, findings_of, ok, problem
from cdc.load import load_pipeline
from cdc.ops.check_mysql import check_mysql, check_state, check_tables
from cdc.transport import choice


def check_everything(settings: Settings) -> Iterator[tuple[str, Finding]]:
    """Each finding with its subject. What several checks run into is said once."""
    said = set()
    for subject, findings in _subjects(settings):
        for finding in findings_of(findings):
            if finding.message not in said:
                said.add(finding.message)
                yield subject, finding


def _subjects(settings: Settings) -> Iterator[tuple[str, Iterator[Finding]]]:
    try:
        pipeline = load_pipeline(settings)
        yield "Configuration", _declarations(pipeline)
    except CdcError as error:
        pipeline = Pipeline(settings, [], [])
        yield "Configuration", iter([problem(error.message, error.hint)])
    has_mysql = False
    try:
        source = Source(settings.mysql)
    except CdcError as error:
        yield "MySQL", iter([problem(error.message, error.hint)])
    else:
        has_mysql = True
        with source:
            yield "MySQL", check_mysql(pipeline, source)
            yield "State", check_state(settings, source)
            if pipeline.listeners:
                yield "Listeners", check_tables(pipeline, source)
    yield choice.TITLE, _transport(pipeline)
    for backend in BACKENDS:
        if any(map(backend.owns, pipeline.consumers)):
            yield backend.title, backend.findings(pipeline)
    for spec in pipeline.consumers:
        if not isinstance(spec, ViewSpec):
            yield "Views and consumers", _consumer(spec, pipeline)
        elif has_mysql:
            yield "Views and consumers", _view(spec, pipeline)


def _declarations(pipeline: Pipeline) -> Iterator[Finding]:
    if pipeline.listeners or pipeline.consumers:
        yield ok(f"Listeners: {len(pipeline.listeners)}. Views and consumers: {len(pipeline.consumers)}.")
    else:
        folders = ", ".join(map(str, pipeline.settings.listeners))
        yield advice("Nothing is declared, so nothing is sent.", f"Put a *.toml file in {folders}.")


def _transport(pipeline: Pipeline) -> Iterator[Finding]:
    with choice.connect(pipeline, "check") as transport:
        yield from transport.findings()


def _view(spec: ViewSpec, pipeline: Pipeline) -> Iterator[Finding]:
    with open_view(spec, pipeline) as view:
        yield from check_view(view)


def _consumer(spec: ConsumerSpec, pipeline: Pipeline) -> Iterator[Finding]:
    backend_of(spec).probe(spec, pipeline)
    yield ok(f"`{spec.name}` reads {', '.join(spec.input_queues())}.")
