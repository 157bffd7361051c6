"""Moving an issue to another agent, which cannot read the first agent's conversation.

The workspace stays. The new conversation gets the issue's history in its system prompt, and that
history includes the note that is posted here.
"""

from autopilot.agents import registry
from autopilot.core import holds
from autopilot.core.issues.conversation import post_note
from autopilot.models import Session
from autopilot.models.session import SessionState
from autopilot.sessions.profile import Profile
from autopilot.settings.secrets import redact_secrets
from autopilot.utils.quoting import format_code_block
from autopilot.utils.text import truncate_with_notice

_MAX_MESSAGE_LENGTH = 8_000


def close_for_hand_over(session: Session, profile: Profile, successor_name: str) -> None:
    """Close the parked `session` and post the reason. The caller holds a transaction."""
    previous = registry.get_session_agent(session).display_name
    successor = registry.get_agent(successor_name).display_name
    is_limited = holds.find_active_hold(profile.get_model_choice(session.agent))
    reason = f"{previous} is on hold" if is_limited else "the settings changed"
    session.transition(SessionState.CLOSED, cause=f"handed over to {successor}", our_turn=False)
    text = (
        f"{successor} takes over from {previous}, because {reason}. The workspace is as {previous} "
        "left it, so some of the work may already be done."
    )
    if last_message := redact_secrets(session.progress.text):
        excerpt = format_code_block(truncate_with_notice(last_message, _MAX_MESSAGE_LENGTH))
        text += f"\n\nIts last message was:\n\n{excerpt}"
    post_note(session.issue, text, once=f"hand-over:{session.uid}")
