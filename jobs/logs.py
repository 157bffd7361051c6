"""The log, with secrets redacted. Every process appends, and reopens the file after rotation."""

import logging
from logging.handlers import WatchedFileHandler
from typing import override

from autopilot.models.database import format_user_error
from autopilot.settings.secrets import redact_secrets
from autopilot.utils import paths

log = logging.getLogger(__name__)


class _RedactingFormatter(logging.Formatter):
    @override
    def format(self, record: logging.LogRecord) -> str:
        return redact_secrets(super().format(record))


def configure_logging(*, echo: bool = False) -> None:
    paths.ensure_state_directory()
    logger = logging.getLogger("autopilot")
    logger.setLevel(logging.INFO)
    logger.handlers = [WatchedFileHandler(paths.get_log_path(), encoding="utf-8", delay=True)]
    if echo:
        logger.addHandler(logging.StreamHandler())
    for handler in logger.handlers:
        handler.setFormatter(
            _RedactingFormatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%d %H:%M:%S")
        )
    logging.raiseExceptions = False  # a full disk is reported once, by the work that it stops


def format_error(error: Exception) -> str:
    return format_user_error(error) or repr(error)


def log_error(context: str, error: Exception) -> None:
    """Log one line for an error that the owner can fix, and a traceback for any other."""
    log.error(
        "%s: %s", context, format_error(error), exc_info=None if format_user_error(error) else error
    )
