"""Issues, comments, approvals, holds, runs, health, notifications and queries.

This module connects approvals to the extension points of issues, which do not import them.
"""

from autopilot.core.issues import extensions
lazy from autopilot.core.approvals.decisions import parse_command
lazy from autopilot.core.approvals.requests import expire_on_close

# The lambdas defer the imports until a comment is added or an issue is closed.
extensions.command_parsers.append(lambda issue, body: parse_command(issue, body))
extensions.close_listeners.append(lambda issue: expire_on_close(issue))
