"""Translating a Bot API `Update` into a `Command`."""

import logging
from datetime import UTC, datetime
from typing import Annotated

import msgspec

from autopilot.core.control.protocol import Command, IncomingFile
from autopilot.utils import clock

log = logging.getLogger(__name__)


class _User(msgspec.Struct):
    id: int
    is_bot: bool
    first_name: str = ""
    username: str = ""


class _Chat(msgspec.Struct):
    id: int
    type: str


class _File(msgspec.Struct):
    file_id: str
    file_name: str = ""
    file_size: int = 0


class _Button(msgspec.Struct):
    callback_data: str = ""


class _Markup(msgspec.Struct):
    inline_keyboard: list[list[_Button]] = []


class _Message(msgspec.Struct):
    message_id: int
    date: Annotated[int, msgspec.Meta(ge=0, le=2**33)]
    chat: _Chat
    sender: _User | None = msgspec.field(name="from", default=None)
    text: str = ""
    caption: str = ""
    media_group_id: str = ""
    forward_origin: object = None
    via_bot: object = None
    sender_business_bot: object = None
    reply_to_message: _Message | None = None
    reply_markup: _Markup | None = None
    photo: list[_File] = []  # the same image in ascending sizes
    document: _File | None = None
    audio: _File | None = None
    video: _File | None = None
    voice: _File | None = None


class _Press(msgspec.Struct):
    id: str
    sender: _User = msgspec.field(name="from")
    message: _Message | None = None
    data: str = ""


class _Update(msgspec.Struct):
    message: _Message | None = None
    callback_query: _Press | None = None


def parse_update(value: object, bot_id: str) -> Command | None:
    """Return None unless a person sent it in a private chat. Ids are unique only for one bot."""
    try:
        update = msgspec.convert(value, _Update)
    except msgspec.ValidationError as error:
        log.warning("telegram: skipped a malformed update: %s", error)
        return None
    press = update.callback_query
    message = press.message if press else update.message
    sender = press.sender if press else message.sender if message else None
    if not (message and sender) or sender.is_bot or message.chat.type != "private":
        return None
    account_id, chat_id = str(sender.id), str(message.chat.id)
    if press:
        return Command(
            f"press:{press.id}",
            account_id,
            chat_id,
            clock.now(),
            button_data=press.data or "-",
            message_id=str(message.message_id),
        )
    if message.via_bot or message.sender_business_bot:
        return None
    parent = message.reply_to_message
    is_own_parent = parent and parent.sender and str(parent.sender.id) == bot_id
    rows = parent.reply_markup.inline_keyboard if parent and parent.reply_markup else []
    button_data = [button.callback_data for row in rows for button in row if is_own_parent]
    return Command(
        f"{bot_id}:{chat_id}:{message.message_id}",
        account_id,
        chat_id,
        datetime.fromtimestamp(message.date, UTC),
        text=message.text or message.caption,
        files=_list_files(message),
        message_id=str(parent.message_id) if parent else "",
        replied_button_data=next(iter(button_data), ""),
        is_forwarded=message.forward_origin is not None,
        account_name=sender.username or sender.first_name,
        own_message_id=str(message.message_id),
        group_id=message.media_group_id,
    )


def _list_files(message: _Message) -> list[IncomingFile]:
    files = {
        "photo.jpg": message.photo[-1] if message.photo else None,
        "file": message.document,
        "audio.mp3": message.audio,
        "video.mp4": message.video,
        "voice.ogg": message.voice,
    }
    return [
        IncomingFile(
            file.file_name or f"{message.message_id}-{default_name}", file.file_id, file.file_size
        )
        for default_name, file in files.items()
        if file
    ]
