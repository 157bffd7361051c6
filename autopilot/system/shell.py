"""The owner's own shell commands: a signal's `command:` and a watcher's `--check`."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from autopilot.settings import secrets
from autopilot.system import process
from autopilot.utils.errors import AutopilotError, OfflineError

TIMEOUT_SECONDS = 300
_TEMPORARY_FAILURE_CODE = 75  # EX_TEMPFAIL
_NO_NETWORK = re.compile(
    r"network is (unreachable|down)|temporary failure in name resolution|could not resolve host"
    r"|check your internet connection",
    re.IGNORECASE,
)


def run_owner_command(
    command: str,
    cwd: Path,
    *,
    limit: int,
    filter_stdout: Callable[[bytes], bytes] = bytes,
    **variables: str,
) -> str:
    """Run `command` with `.env` and `variables`, and return its stdout with secrets redacted."""
    environment = os.environ | secrets.read_env_file() | variables
    result = process.run_command(
        command,
        timeout=TIMEOUT_SECONDS,
        cwd=cwd,
        env=environment,
        max_output=limit,
        filter_stdout=filter_stdout,
    )
    excerpt = (
        secrets.redact_secrets(result.err.strip() or result.out.strip())[-500:]
        or "it printed nothing"
    )
    if result.code == _TEMPORARY_FAILURE_CODE or (result.code and _NO_NETWORK.search(result.err)):
        raise OfflineError(f"the command cannot reach its source for now: {excerpt}")
    if result.code:
        raise AutopilotError(f"the command exited with {result.code}: {excerpt}; try it in {cwd}")
    return secrets.redact_secrets(result.out)
