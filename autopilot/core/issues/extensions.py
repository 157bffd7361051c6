"""Extension points through which packages that depend on issues take part in their transactions.

`autopilot.core` registers the callbacks, so they are present in every process.
"""

from collections.abc import Callable, Container
from typing import Protocol

lazy from autopilot.models import Comment, Issue


class CommentCommand(Protocol):
    """A comment of the owner's that the engine executes, and does not deliver to the session."""

    def __call__(self, comment: Comment, cause: str, displayed: Container[int] | None) -> None:
        """`cause` and `displayed` are the arguments of `conversation.add_instruction`."""


type CommandParser = Callable[[Issue, str], CommentCommand | None]
type CloseListener = Callable[[Issue], None]

command_parsers: list[CommandParser] = []  # the first command that is returned applies
close_listeners: list[CloseListener] = []  # called in the transaction that closes an issue
