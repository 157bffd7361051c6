"""Send one issue's pending writes. Each is idempotent: it has its own UUID, or is an upsert."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from autopilot.core.issues import conversation
from autopilot.integrations.linear import documents as api
from autopilot.integrations.linear.client import (
    AlreadyExistsError,
    IssueQuotaError,
    LinearClient,
    RejectedError,
    UnavailableError,
)
from autopilot.integrations.linear.mirror import (
    catalogue,
    fields,
    formatting,
    issue_updates,
    outbox,
    trust,
)
from autopilot.integrations.linear.mirror.fields import SyncedField
from autopilot.integrations.linear.mirror.outbox import (
    CreateComment,
    CreateIssue,
    DeleteLink,
    RestoreIssue,
    UpdateField,
    UpsertLink,
    Write,
)
from autopilot.models import Issue, db
from autopilot.models.issue import IssueKind
from autopilot.models.mirror import Mirror, Team
from autopilot.models.mirror_values import FieldValues, SendingValues
from autopilot.settings.secrets import redact_secrets
from autopilot.utils import clock
from autopilot.utils.quoting import make_slug
from autopilot.utils.retry import RetryPolicy

log = logging.getLogger(__name__)
_REJECTION_NOTE_PREFIX = "refused:"  # starts `Comment.once` of a note that reports a rejection
_RETRY_POLICY = RetryPolicy.from_seconds(0, 1, 3, 7, 15, 31, 63, 127, 255, 511, 600)
_MAX_WRITES_PER_POLL = 20  # to one issue


def send_issue_writes(client: LinearClient, team: Team, issue: Issue) -> None:
    """The caller has just polled `issue`, so it is known not to have left `team`."""
    for _ in range(_MAX_WRITES_PER_POLL):
        mirror = Mirror.get(issue=issue)
        if not (write := outbox.get_next_write(team, mirror)):
            return
        if isinstance(write, CreateIssue) and outbox.is_issue_quota_reached(team):
            return
        try:
            _IssueWriter(client, team, mirror).attempt_write(write)
        except UnavailableError as error:  # delay only this issue, as its write may be the cause
            mirror.update_fields(
                not_before=clock.now() + _RETRY_POLICY.get_delay(mirror.failures + 1),
                failures=mirror.failures + 1,
                error=str(error),
            )
            return
        if mirror.failures:
            mirror.update_fields(failures=0, error="")
        if Mirror.get(issue=issue).sending:  # the next poll determines the outcome
            return


@dataclass
class _IssueWriter:
    client: LinearClient
    team: Team
    mirror: Mirror

    def attempt_write(self, write: Write) -> None:
        try:
            self._send_write(write)
        except RejectedError as error:
            used_catalogue_ids = bool(self.mirror.sending)
            self.mirror.update_fields(sending=SendingValues())
            if isinstance(error, IssueQuotaError) and isinstance(write, CreateIssue):
                self.team.update_fields(full_at=clock.now())
            elif not (used_catalogue_ids and self._refresh_catalogue()):
                self._record_rejection(write, str(error))

    def _send_write(self, write: Write) -> None:
        issue, mirror = self.mirror.issue, self.mirror
        match write:
            case CreateIssue():
                self._create_issue(issue)
            case RestoreIssue():
                mirror.update_fields(sending=SendingValues(status=mirror.seen.unarchived_status))
                api.run_mutation(self.client, api.RESTORE_ISSUE, id=issue.uid)
            case CreateComment(comment):
                body = formatting.format_comment(comment)
                comment_input = {"id": comment.uid, "issueId": issue.uid, "body": body}
                with suppress(AlreadyExistsError):
                    api.run_mutation(self.client, api.CREATE_COMMENT, input=comment_input)
                self._mark_sent(write)
            case DeleteLink(url):
                api.delete_attachment(self.client, issue.uid, url)
                links = {other: digest for other, digest in mirror.links.items() if other != url}
                mirror.update_fields(links=links)
            case UpsertLink(attachment):
                link_input = _redact_values(attachment) | {"issueId": issue.uid}
                api.run_mutation(self.client, api.UPSERT_ATTACHMENT, input=link_input)
                self._mark_sent(write)
            case UpdateField(field, value):
                issue_input = self._build_field_input(issue, field)
                values = replace(FieldValues(), **{field.value: value})
                mirror.update_fields(sending=_build_sending_values(values, issue_input))
                self._apply_reply(
                    api.run_mutation(self.client, api.UPDATE_ISSUE, id=issue.uid, input=issue_input)
                )

    def _create_issue(self, issue: Issue) -> None:
        values = fields.get_local_values(issue)
        label_ids = self._ensure_label_ids(issue)
        issue_input = {"id": issue.uid, "teamId": self.team.uid, "labelIds": label_ids}
        for field in (SyncedField.STATUS, SyncedField.PRIORITY, SyncedField.TEXT):
            issue_input |= self._build_field_input(issue, field)
        try:
            issue_input |= self._build_field_input(issue, SyncedField.WORKSTREAM)
        except RejectedError:  # create the issue without a project, which becomes a separate write
            values = replace(values, workstream=None)
        first_attempt_values = self.mirror.seen or values
        self.mirror.update_fields(seen=values, sending=_build_sending_values(values, issue_input))
        try:
            self._apply_reply(api.run_mutation(self.client, api.CREATE_ISSUE, input=issue_input))
        except AlreadyExistsError:
            self.mirror.update_fields(
                team=self.team.uid, seen=first_attempt_values, checked_at=clock.now()
            )

    def _ensure_label_ids(self, issue: Issue) -> list[str]:
        ids = []
        for name in dict.fromkeys((catalogue.LABEL, issue.signal, issue.kind)):
            if name and name not in (trust.OUTSIDER, IssueKind.ORDINARY):
                with suppress(RejectedError):  # a rejected label must not block the issue
                    ids.append(catalogue.ensure_label_id(self.client, self.team, make_slug(name)))
        return ids

    def _build_field_input(self, issue: Issue, field: SyncedField) -> dict[str, Any]:
        match field:
            case SyncedField.STATUS:
                return {"stateId": catalogue.get_state_id(self.team, issue.status)}
            case SyncedField.PRIORITY:
                assignment = {"assigneeId": self.team.owner} if issue.priority == 1 else {}
                return {"priority": issue.priority, **assignment}
            case SyncedField.WORKSTREAM:
                name = issue.workstream
                project_id = name and catalogue.ensure_project_id(self.client, self.team, name)
                return {"projectId": project_id}
            case SyncedField.TEXT:
                return {
                    "title": formatting.format_title(issue),
                    "description": formatting.format_description(issue),
                }

    def _apply_reply(self, node: api.Issue | None) -> None:
        """Record Linear's version of the sent text. Other text changes wait for the next poll."""
        if not node:
            return
        remote_text = (node.title, node.description or "")
        with db.atomic():
            mirror = Mirror.get_by_id(self.mirror.id)
            if mirror.sending.word_digest:
                word_digest = fields.compute_word_digest(*remote_text)
                mirror.sending = replace(mirror.sending, word_digest=word_digest)
            if fields.match_remote_text(*remote_text, mirror.seen, mirror.sending):
                issue_updates.apply_remote_issue(self.team, mirror, node)
        if self._was_write_ignored(mirror):
            raise RejectedError("the request succeeded, but the field kept another value")

    def _was_write_ignored(self, updated: Mirror) -> bool:
        """Detect a write that would repeat forever, as when an automation in Linear reverts it."""
        sent, local = self.mirror.sending, fields.get_local_values(updated.issue)
        return not updated.sending and any(
            fields.get_value(self.mirror.seen, field)
            == fields.get_value(updated.seen, field)
            != fields.get_value(sent, field)
            == fields.get_value(local, field)
            for field in SyncedField
            if fields.has_value(sent, field)
        )

    def _mark_sent(self, write: CreateComment | UpsertLink) -> None:
        if isinstance(write, CreateComment):
            self.mirror.update_fields(comment_id=write.comment.id)
        else:
            digests = {write.attachment["url"]: fields.compute_digest(write.attachment)}
            self.mirror.update_fields(links=self.mirror.links | digests)

    def _refresh_catalogue(self) -> bool:
        """Return whether any id changed. Linear rejects a deleted state, project or label."""
        team = self.team
        previous_ids = (team.statuses, team.projects, team.labels)
        catalogue.refresh_team(self.client, team)
        return previous_ids != (team.statuses, team.projects, team.labels)

    def _record_rejection(self, write: Write, reason: str) -> None:
        """Skip a comment or link and post a note. Other writes are retried every hour."""
        issue = self.mirror.issue
        log.warning("%s: Linear refused its %s: %s", issue.key, write.kind, reason)
        if not isinstance(write, CreateComment | UpsertLink):
            self.mirror.update_fields(refused=self.mirror.refused | {write.name: reason})
            return
        with db.atomic():
            self._mark_sent(write)
            if isinstance(write, UpsertLink):
                self._post_rejection_note("link", write.attachment["url"], reason)
            elif not (write.comment.once or "").startswith(_REJECTION_NOTE_PREFIX):
                self._post_rejection_note(write.comment.kind, write.comment.uid, reason)

    def _post_rejection_note(self, kind: str, identifier: str, reason: str) -> None:
        issue = self.mirror.issue
        conversation.post_note(
            issue,
            f"Linear refused a {kind}: {reason}. `autopilot show {issue.key}` displays it.",
            once=_REJECTION_NOTE_PREFIX + identifier,
        )


def _redact_values(values: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: _redact_values(value) if isinstance(value, dict) else value and redact_secrets(value)
        for name, value in values.items()
    }


def _build_sending_values(values: FieldValues, issue_input: Mapping[str, Any]) -> SendingValues:
    word_digest = None
    if "title" in issue_input:
        word_digest = fields.compute_word_digest(issue_input["title"], issue_input["description"])
    return SendingValues(
        values.text, values.workstream, values.priority, values.status, word_digest
    )
