"""Each sent message, paired with the first draft that a session wrote for it."""

from datetime import datetime

import peewee as pw

from autopilot.models.issue import Issue
from autopilot.models.message_draft import MessageDraft


def list_draft_pairs(since: datetime, limit: int) -> list[MessageDraft]:
    """Return the latest `limit` first drafts that were sent after `since`, newest first."""
    first_ids = (
        MessageDraft.select(pw.fn.MIN(MessageDraft.id))
        .where(MessageDraft.sent_at >= since)
        .group_by(MessageDraft.issue, MessageDraft.tool, MessageDraft.sent_at)
    )
    query = (
        MessageDraft.select(MessageDraft, Issue).join(Issue).where(MessageDraft.id.in_(first_ids))
    )
    return list(query.order_by(MessageDraft.sent_at.desc(), MessageDraft.id.desc()).limit(limit))
