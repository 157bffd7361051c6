"""Users and conversations by id, each fetched at most once by a `Directory`."""

from functools import cached_property

import msgspec

from autopilot.integrations.slack.api import RejectedError, SlackApi

# The object was deleted, or the owner has lost access to it.
NOT_FOUND_CODES = {
    *("channel_not_found", "not_in_channel", "thread_not_found"),
    *("user_not_found", "user_not_visible"),
}
_SLACKBOT_ID = "USLACKBOT"


class User(msgspec.Struct, frozen=True):
    id: str
    name: str = ""
    real_name: str = ""
    is_bot: bool = False

    @property
    def display_name(self) -> str:
        return self.real_name or self.name or self.id


class Conversation(msgspec.Struct, frozen=True):
    id: str
    name: str = ""
    user: str = ""  # the other party of a direct message
    is_im: bool = False
    is_mpim: bool = False
    is_ext_shared: bool = False

    @property
    def is_direct(self) -> bool:
        return self.is_im or self.is_mpim


class Directory:
    def __init__(self, api: SlackApi) -> None:
        self._api = api
        self._users = {_SLACKBOT_ID: User(_SLACKBOT_ID, "Slackbot", is_bot=True)}
        self._conversations: dict[str, Conversation | None] = {}

    def get_user(self, user_id: str) -> User:
        if user_id not in self._users:
            found = self._find_object("users.info", "user", user_id, User)
            self._users[user_id] = found or User(user_id)
        return self._users[user_id]

    def find_conversation(self, channel_id: str) -> Conversation | None:
        if channel_id not in self._conversations:
            found = self._find_object("conversations.info", "channel", channel_id, Conversation)
            self._conversations[channel_id] = found
        return self._conversations[channel_id]

    def get_name(self, object_id: str) -> str:
        """Return the name of the user or channel `object_id`, or the id if it has none."""
        if object_id.startswith(("U", "W")):
            return self.get_user(object_id).display_name
        conversation = self.find_conversation(object_id)
        return (conversation and conversation.name) or object_id

    def list_direct_conversations(self) -> list[Conversation]:
        return self.list_conversations("im,mpim")

    def list_member_ids(self, channel_id: str) -> list[str]:
        return list(self._api.call_method("conversations.members", channel=channel_id)["members"])

    def find_channel_id(self, name_or_id: str) -> str | None:
        name = name_or_id.removeprefix("#").lower()
        matches = (found.id for found in self._channels if name in (found.name, found.id.lower()))
        return next(matches, None)

    @cached_property
    def _channels(self) -> list[Conversation]:
        return self.list_conversations("public_channel,private_channel")

    def list_conversations(self, types: str) -> list[Conversation]:
        results = self._api.iter_results("conversations.list", "channels", types=types, limit=999)
        conversations = msgspec.convert(list(results), list[Conversation])
        self._conversations |= {conversation.id: conversation for conversation in conversations}
        return conversations

    def _find_object[T](self, method: str, key: str, object_id: str, struct: type[T]) -> T | None:
        try:
            return msgspec.convert(self._api.call_method(method, **{key: object_id})[key], struct)
        except RejectedError as error:
            if error.code in NOT_FOUND_CODES:
                return None
            raise
