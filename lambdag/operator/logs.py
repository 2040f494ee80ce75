"""One log format on stderr for us and for the libraries we embed."""

import logging
import os
import sys

import structlog
from structlog.typing import EventDict, Processor, WrappedLogger

from lambdag.model.values.text import one_line, printable
from lambdag.operator import threads


def configure(*, as_json: bool | None, level: str) -> None:
    """Sets up logging. With no `as_json`, a terminal gets text and anything else JSON."""
    on_terminal = sys.stderr.isatty()
    if as_json is None:
        as_json = not on_terminal
    renderers: list[Processor]
    if as_json:
        renderers = [
            structlog.processors.format_exc_info,
            structlog.processors.JSONRenderer(default=str),
        ]
    else:
        console = structlog.dev.ConsoleRenderer(
            colors=on_terminal and not os.environ.get("NO_COLOR"),
            exception_formatter=structlog.dev.plain_traceback,
        )
        renderers = [_make_printable, console]
    stamps: list[Processor] = [
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
    ]
    threshold = logging.getLevelNamesMapping()[level.upper()]
    structlog.configure(
        processors=[*stamps, *renderers],
        wrapper_class=structlog.make_filtering_bound_logger(threshold),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
        cache_logger_on_first_use=True,
    )

    formatter = structlog.stdlib.ProcessorFormatter
    handler = logging.StreamHandler(sys.stderr)
    # kopf closes its session under its own requests, and would report each as a fault.
    handler.addFilter(lambda record: not str(record.threadName).endswith(threads.STOPPING))
    handler.setFormatter(
        formatter(
            foreign_pre_chain=[structlog.stdlib.add_logger_name, _shorten_kopf_errors, *stamps],
            processors=[formatter.remove_processors_meta, *renderers],
        )
    )
    # Below WARNING kopf logs a line per pod event, and numba its compiler passes.
    logging.basicConfig(handlers=[handler], level=max(threshold, logging.WARNING), force=True)
    logging.captureWarnings(True)
    # It warns that it cannot handle signals on its thread, which is as we want it.
    logging.getLogger("kopf._core.reactor.running").setLevel(logging.ERROR)


def _shorten_kopf_errors(_logger: WrappedLogger, _method: str, fields: EventDict) -> EventDict:
    """kopf logs a traceback for something as ordinary as a lost connection."""
    if fields["logger"].startswith("kopf") and (exc_info := fields.pop("exc_info", None)):
        fields["error"] = one_line(exc_info[1])
    return fields


def _make_printable(_logger: WrappedLogger, _method: str, fields: EventDict) -> EventDict:
    return {
        key: value if key == "exc_info" else printable(str(value)) for key, value in fields.items()
    }
