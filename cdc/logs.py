"""Logs go to stderr: readable on a terminal, JSON lines elsewhere."""

import logging
import sys
import traceback

import structlog
from structlog.typing import ExcInfo, Processor

log = structlog.get_logger()

# These report, with tracebacks or URLs, failures that we report ourselves.
_SILENCED_LIBRARIES = (
    "pika",
    "confluent_kafka",
    "httpx",
    "httpcore",
    "pymysqlreplication",
    "sqlglot",
    "waitress.queue",
)


def is_json(style: str) -> bool:
    return style == "json" or (style == "auto" and not sys.stderr.isatty())


def _traceback_without_text(exc_info: ExcInfo) -> str:
    """An exception's own text can quote a row."""
    kind, _, steps = exc_info
    return "".join(("Traceback (most recent call last):\n", *traceback.format_tb(steps), kind.__name__))


def configure_logs(level: str = "info", style: str = "auto") -> None:
    renderer: Processor = structlog.processors.JSONRenderer(ensure_ascii=False)
    if not is_json(style):
        renderer = structlog.dev.ConsoleRenderer(
            colors=sys.stderr.isatty(), exception_formatter=structlog.dev.plain_traceback
        )
    processors: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
        structlog.processors.ExceptionRenderer(_traceback_without_text),
        renderer,
    ]
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        structlog.stdlib.ProcessorFormatter(
            processors=[structlog.stdlib.ProcessorFormatter.remove_processors_meta, *processors]
        )
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    for library in _SILENCED_LIBRARIES:
        logging.getLogger(library).setLevel(logging.CRITICAL + 1)
