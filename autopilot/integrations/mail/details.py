"""The headers of a mail that are stored as `Item.details`."""

from typing import Any

import msgspec

from autopilot.core.sources import Item
from autopilot.integrations.mail.delivery_reports import ReportKind
from autopilot.models import Decision


class MailDetails(msgspec.Struct, frozen=True, omit_defaults=True):
    references: list[str]  # ends with `message_id`, if there is one
    reply_to: list[str]  # the sender if there is no Reply-To
    to: list[str]
    cc: list[str]
    # Version 0.1.0 stored none of the following fields.
    message_id: str = ""
    date: str | None = None  # empty if the mail has no Date header
    delivered_to: list[str] = []
    thread_index: str = ""
    thread_topic: str = ""
    report: ReportKind | None = None
    facts: dict[str, str | bool] = {}
    web_url: str = ""

    def to_json(self) -> dict[str, Any]:
        values: dict[str, Any] = msgspec.to_builtins(self)
        return values


def get_details(mail: Item | Decision) -> MailDetails:
    values = mail.details if isinstance(mail, Item) else mail.source.details
    return msgspec.convert(values, MailDetails)


def find_details(decision: Decision) -> MailDetails | None:
    """Return None if `decision` is from another source."""
    return get_details(decision) if "reply_to" in decision.source.details else None
