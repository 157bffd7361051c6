"""Searches the code for an alert's cause, and posts the findings on the alert's issue."""

from datetime import timedelta
from typing import Literal

import msgspec

from autopilot import prompts
from autopilot.agents.ask import InvalidAnswerError, run_structured_prompt
from autopilot.automations.alerts import NAME, filing, local_issues
from autopilot.automations.read_only_checkout import (
    OMISSION_NOTICE,
    build_read_rules,
    open_checkout,
)
from autopilot.core.issues.conversation import post_note
from autopilot.integrations import github
from autopilot.integrations.github.issues import GitHubIssue
from autopilot.integrations.github.markup import sanitize_text
from autopilot.models import db
from autopilot.models.github import Alert, AlertState
from autopilot.settings.automations import AlertTriage
from autopilot.utils import clock
from autopilot.utils.errors import AutopilotError, PostponedError
from autopilot.utils.quoting import quote_json

MAX_FAILURES = 3
_RETRY_DELAY = timedelta(minutes=5)
_MAX_SECTION_LENGTH = 8000


class Findings(msgspec.Struct):
    severity: Literal["critical", "high", "medium", "low", "unknown"]
    evidence: str
    cause: str
    proposed_fix: str


def investigate_next(settings: AlertTriage) -> str:
    filing.drop_stale_alerts(AlertState.INVESTIGATING, AlertState.FILED)
    due = Alert.filter(state=AlertState.INVESTIGATING, not_before__lte=clock.now())
    if not (alert := due.order_by(Alert.id).first()):
        return "nothing to do"
    try:
        result = _investigate_alert(alert, settings)
    except github.RateLimitError as limit:
        alert.update_fields(not_before=limit.until)
        raise
    except PostponedError:
        raise
    except AutopilotError as error:
        _record_failure(alert, error)
        raise
    local_issues.transition_alert(alert, AlertState.FILED, result)
    return f"{alert.repo}#{alert.number}: {result}"


def _investigate_alert(alert: Alert, settings: AlertTriage) -> str:
    assert alert.number
    remote = GitHubIssue(alert.repo, alert.number)
    if not alert.findings:
        if (github.find_json(remote.path) or {}).get("state") != "open":
            return "it was closed before its investigation"
        _store_findings(alert, _generate_findings(alert, settings))
    remote.post_comment(f"findings:{alert.uid}", alert.findings)
    return "investigated"


def _generate_findings(alert: Alert, settings: AlertTriage) -> str:
    content = quote_json(msgspec.to_builtins(alert.content))
    with open_checkout(alert.repo, "HEAD") as (checkout, commit):
        try:
            findings = run_structured_prompt(
                f"Investigate this alert in {alert.repo}. As data:\n{content}",
                Findings,
                system=prompts.render("alert", checkout=checkout, left_out=OMISSION_NOTICE),
                kind="automation",
                name=NAME,
                model=settings.model,
                tools=[*build_read_rules(checkout), *settings.tools],
                cwd=checkout,
                max_turns=settings.max_turns,
            )
        except InvalidAnswerError as error:
            return f"The investigation reached no conclusion: {sanitize_text(str(error), 500)}"
    sections = {
        "Evidence": findings.evidence,
        "Cause": findings.cause,
        "Proposed fix": findings.proposed_fix,
    }
    caveat = "" if settings.tools else " Logs, metrics and traces were not reachable."
    return "\n\n".join(
        [
            f"**Severity: {findings.severity}**",
            *(
                f"### {title}\n\n{sanitize_text(text, _MAX_SECTION_LENGTH)}"
                for title, text in sections.items()
            ),
            f"From reading the code at {commit}.{caveat}",
        ]
    )


def _store_findings(alert: Alert, findings: str) -> None:
    with db.atomic():
        alert.update_fields(findings=findings)
        if alert.issue:
            post_note(alert.issue, findings)


def _record_failure(alert: Alert, error: AutopilotError) -> None:
    with db.atomic():
        alert.update_fields(failures=alert.failures + 1, not_before=clock.now() + _RETRY_DELAY)
        if alert.failures >= MAX_FAILURES:
            local_issues.transition_alert(
                alert, AlertState.FILED, f"its investigation failed {MAX_FAILURES} times"
            )
            if alert.issue:
                post_note(alert.issue, f"The investigation was given up: {error}")
