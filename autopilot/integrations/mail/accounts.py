"""The mail accounts, which are the signals with `source: imap`, and the mails of an issue."""

from autopilot.core.sources.cursors import require_signal
from autopilot.integrations.mail.delivery_reports import is_report_sender
from autopilot.integrations.mail.details import find_details, get_details
from autopilot.integrations.mail.settings import ImapSettings
from autopilot.models import Decision, Issue
from autopilot.models.decision_enums import Author
from autopilot.settings.signals import signals
from autopilot.utils.errors import AutopilotError


def load_account(signal_name: str) -> ImapSettings:
    if not isinstance(settings := require_signal(signal_name).settings, ImapSettings):
        raise AutopilotError(f"signals/{signal_name}.md no longer has `source: imap`; restore it")
    return settings


def load_accounts(signal_name: str = "") -> dict[str, ImapSettings]:
    """Return all accounts by signal name, or only the account `signal_name`. Never empty."""
    accounts = {
        name: signal.settings
        for name, signal in signals.load_all().items()
        if isinstance(signal.settings, ImapSettings)
    }
    if not accounts:
        raise AutopilotError("no signal has `source: imap`; use a mail connector's tools")
    if signal_name and signal_name not in accounts:
        raise AutopilotError(f"account {signal_name!r} is not one of: {', '.join(accounts)}")
    return {signal_name: accounts[signal_name]} if signal_name else accounts


def list_mails(issue: Issue) -> list[Decision]:
    return list(filter(find_details, Decision.filter(issue=issue).order_by(Decision.id)))


def find_parent_mail(issue: Issue) -> Decision | None:
    """Return the last mail from a person. An automatic reply is used only if there is none."""
    mails = [mail for mail in list_mails(issue) if not _is_report(mail)]
    from_people = [mail for mail in mails if mail.source.by == Author.PERSON]
    candidates = from_people or [mail for mail in mails if mail.source.by != Author.OWNER]
    return candidates[-1] if candidates else None


def _is_report(mail: Decision) -> bool:
    """Version 0.1.0 stored no `report`, so its bounces are recognized by their sender."""
    details = get_details(mail)
    senders = [mail.sender, *details.reply_to]
    return bool(details.report) or any(is_report_sender(name, mail.subject) for name in senders)
