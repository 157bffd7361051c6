"""Reporting every failure of a command as one line with a remedy."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
lazy import logging

import click

lazy from autopilot.jobs import logs
lazy from autopilot.models.database import format_user_error
lazy from autopilot.settings.secrets import redact_secrets


@contextmanager
def translate_errors() -> Iterator[None]:
    try:
        yield
    except click.exceptions.NoArgsIsHelpError:
        raise
    except click.UsageError as error:
        raise click.UsageError(_format_usage_error(error)) from None
    except click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError:
        raise
    except Exception as error:
        raise click.ClickException(_format_failure(error)) from error


def _format_usage_error(error: click.UsageError) -> str:
    remedy = f"see `{error.ctx.command_path if error.ctx else 'autopilot'} --help`"
    if isinstance(error, click.NoSuchOption) and not error.possibilities:
        remedy += ", or put -- before text that starts with a dash"
    return f"{' '.join(error.format_message().split())} ({remedy})"


def _format_failure(error: Exception) -> str:
    try:
        os.getcwd()
    except FileNotFoundError:
        if isinstance(error, FileNotFoundError) and not error.filename:
            return "the current directory has been deleted; `cd` to another"
    if not (message := format_user_error(error)):
        logs.configure_logging()
        logging.getLogger(__name__).error("a command crashed", exc_info=error)
        message = f"{type(error).__name__}: {error}; this is a bug, and `autopilot logs` has more"
    return " ".join(redact_secrets(message).split())
