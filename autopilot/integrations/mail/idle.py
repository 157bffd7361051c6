"""IMAP IDLE, on one connection for the signal's mailbox and one for Drafts."""

import threading
import time
from collections.abc import Callable
from contextlib import ExitStack

from imapclient import IMAPClient

from autopilot.integrations.mail import transport
from autopilot.integrations.mail.settings import ImapSettings

CHECK_INTERVAL_SECONDS = 5.0
# A connection can hang silently. Renewing IDLE needs a response, and so detects that.
RENEWAL_INTERVAL_SECONDS = 120.0
# A mail client saves a draft repeatedly while the owner types.
DRAFT_DEBOUNCE_SECONDS = 10.0
_MAX_CHECK_DELAY_SECONDS = 30  # a longer one means that the machine was suspended
_UNSUPPORTED_RECHECK_SECONDS = 3600


def watch_account(
    account: ImapSettings, on_change: Callable[[], None], stop_event: threading.Event
) -> None:
    """Raise when a connection ends, as it does when an OAuth session expires."""
    with ExitStack() as stack:
        inbox = stack.enter_context(transport.open_mailbox(account))
        if inbox.has_capability("IDLE"):
            drafts, drafts_name = None, transport.find_special_mailbox(inbox, "Drafts")
            _start_idle(stack, inbox, account.mailbox)
            if drafts_name:
                drafts = stack.enter_context(transport.open_mailbox(account))
                _start_idle(stack, drafts, drafts_name)
            on_change()
            _relay_changes(inbox, drafts, on_change, stop_event)
            return
    stop_event.wait(_UNSUPPORTED_RECHECK_SECONDS)


def _start_idle(stack: ExitStack, client: IMAPClient, mailbox: str) -> None:
    client.select_folder(mailbox, readonly=True)
    client.idle()
    stack.callback(client.shutdown)  # LOGOUT would wait for a connection that may be dead


def _relay_changes(
    inbox: IMAPClient,
    drafts: IMAPClient | None,
    on_change: Callable[[], None],
    stop_event: threading.Event,
) -> None:
    """The times are from the wall clock, because the monotonic clock stops during suspend."""
    renewed_at = checked_at = time.time()
    draft_saved_at = None
    while not stop_event.is_set():
        inbox_responses = inbox.idle_check(CHECK_INTERVAL_SECONDS)
        draft_responses = drafts.idle_check(0) if drafts else []
        if abs((now := time.time()) - checked_at) > _MAX_CHECK_DELAY_SECONDS:
            return
        if now - renewed_at >= RENEWAL_INTERVAL_SECONDS:
            inbox_responses += _renew_idle(inbox)
            draft_responses += _renew_idle(drafts) if drafts else []
            renewed_at = now
        if _has_new_message(inbox_responses):
            on_change()
        if _has_new_message(draft_responses):
            draft_saved_at = now
        elif draft_saved_at and now - draft_saved_at >= DRAFT_DEBOUNCE_SECONDS:
            draft_saved_at = None
            on_change()
        checked_at = now


def _renew_idle(client: IMAPClient) -> list[tuple[object, ...]]:
    _, responses = client.idle_done()
    client.idle()
    return list(responses)


def _has_new_message(responses: list[tuple[object, ...]]) -> bool:
    return any(b"EXISTS" in response for response in responses)
