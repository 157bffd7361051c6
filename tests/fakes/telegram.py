"""The Telegram Bot API on loopback, with its limits, offsets, retention and errors."""

import itertools
import threading
import time
from collections import defaultdict
from email import message_from_bytes, policy

from tests.fakes.server import HttpReply, LoopbackServer

BOT = {"id": 7000000001, "is_bot": True, "first_name": "Autopilot", "username": "my_autopilot_bot"}
TOKEN = f"{BOT['id']}:dummy-token-for-the-loopback-telegram"
MESSAGE_RETENTION_SECONDS, PRESS_RETENTION_SECONDS = 86400, 150
MAX_DOWNLOAD_BYTES, MAX_UPLOAD_BYTES = 20 * 2**20, 50 * 2**20
_BURST_SIZE = 20  # a chat takes a short burst, and then one message a second


class ApiError(Exception):
    def __init__(self, status, description, **parameters):
        body = {"ok": False, "error_code": status, "description": description}
        self.reply = HttpReply(status, body | ({"parameters": parameters} if parameters else {}))


class Telegram(LoopbackServer):
    """`faults[method]` lists what happens to its next calls: `rate_limit`, `lost_reply`, `502`."""

    def __init__(self):
        self.messages = defaultdict(dict)  # chat id → message id → message
        self.files, self.answers, self.calls = {}, {}, []
        self.faults = defaultdict(list)
        self.blocked_chats, self.has_webhook = set(), False
        self.update_ids = itertools.count(900_000_000)
        self._ids = itertools.count(1)
        self._updates = []  # (expiry time, update)
        self._press_times, self._next_post_times = {}, defaultdict(float)
        self._poll_number, self._clock_offset = 0, 0
        self._changed = threading.Condition()
        super().__init__()

    def get_time(self):
        return time.time() + self._clock_offset

    def advance_clock(self, seconds):
        self._clock_offset += seconds

    def send_message(self, user, chat=None, **fields):
        chat = chat or {"id": user["id"], "type": "private"}
        with self._changed:
            message = self._store_message(chat, user, fields)
            self._add_update({"message": message}, MESSAGE_RETENTION_SECONDS)
        return message

    def press_button(self, user, message, data):
        with self._changed:
            press = {"id": str(next(self._ids)), "from": user, "message": message, "data": data}
            self._press_times[press["id"]] = self.get_time()
            self._add_update({"callback_query": press}, PRESS_RETENTION_SECONDS)

    def store_file(self, name, content):
        self.files[file_id := f"file{next(self._ids)}"] = content
        return {"file_id": file_id, "file_name": name, "file_size": len(content)}

    def _store_message(self, chat, user, fields):
        message = {"message_id": next(self._ids), "date": int(time.time()), "chat": chat}
        message |= {"from": user} | fields
        self.messages[chat["id"]][message["message_id"]] = message
        return message

    def _add_update(self, update, retention_seconds):
        update = {"update_id": next(self.update_ids)} | update
        self._updates.append((self.get_time() + retention_seconds, update))
        self._changed.notify_all()

    def handle(self, request):
        prefix, _, name = request.path.rpartition("/")
        if prefix == f"/file/bot{TOKEN}":
            return HttpReply(200, self.files[name])
        with self._changed:
            fault = self.faults[name].pop(0) if self.faults[name] else None
            try:
                if prefix != f"/bot{TOKEN}":
                    raise ApiError(401, "Unauthorized")
                if fault == "502":
                    return HttpReply(502, b"<html>Bad Gateway</html>")
                if fault == "rate_limit":
                    raise ApiError(429, "Too Many Requests: retry after 1", retry_after=1)
                self.calls.append((name, values := _parse_body(request)))
                result = getattr(self, _HANDLERS[name])(values)
            except ApiError as error:
                return error.reply
        return None if fault == "lost_reply" else HttpReply(200, {"ok": True, "result": result})

    def _get_me(self, values):
        return BOT

    def _get_updates(self, values):
        if self.has_webhook:
            raise ApiError(409, "Conflict: can't use getUpdates method while webhook is active")
        self._poll_number = poll_number = self._poll_number + 1
        self._changed.notify_all()
        self._updates = [
            (expiry, update)
            for expiry, update in self._updates
            if update["update_id"] >= values.get("offset", 0) and expiry > self.get_time()
        ]
        self._changed.wait_for(
            lambda: self._updates or self._poll_number != poll_number,
            min(values.get("timeout", 0), 50),
        )
        if self._poll_number != poll_number:
            raise ApiError(409, "Conflict: terminated by other getUpdates request")
        return [update for _, update in self._updates[:100]]

    def _admit_post(self, values):
        chat_id, now = int(values["chat_id"]), self.get_time()
        if chat_id not in self.messages:
            raise ApiError(400, "Bad Request: chat not found")
        if chat_id in self.blocked_chats:
            raise ApiError(403, "Forbidden: bot was blocked by the user")
        if self._next_post_times[chat_id] - now > _BURST_SIZE:
            raise ApiError(429, "Too Many Requests: retry after 1", retry_after=1)
        self._next_post_times[chat_id] = max(self._next_post_times[chat_id], now) + 1
        return {"id": chat_id, "type": "private"}

    def _send_message(self, values):
        return self._store_message(self._admit_post(values), BOT, _validate_content(values))

    def _send_document(self, values):
        name, content = values["document"]
        if not content:
            raise ApiError(400, "Bad Request: file must be non-empty")
        if len(content) > MAX_UPLOAD_BYTES:
            raise ApiError(413, "Request Entity Too Large")
        fields = {"document": self.store_file(name, content)}
        return self._store_message(self._admit_post(values), BOT, fields)

    def _edit_message(self, values):
        if not (message := self.messages[self._admit_post(values)["id"]].get(values["message_id"])):
            raise ApiError(400, "Bad Request: message to edit not found")
        if message | (content := _validate_content(values)) == message:
            raise ApiError(400, "Bad Request: message is not modified")
        message |= content
        return message

    def _answer_press(self, values):
        press_id = values["callback_query_id"]
        if self.get_time() - self._press_times.pop(press_id, 0) > 15:
            raise ApiError(400, "Bad Request: query is too old and response timeout expired")
        if len(values["text"]) > 200:
            raise ApiError(400, "Bad Request: MESSAGE_TOO_LONG")
        self.answers[press_id] = values["text"]
        return True

    def _get_file(self, values):
        if len(self.files[values["file_id"]]) > MAX_DOWNLOAD_BYTES:
            raise ApiError(400, "Bad Request: file is too big")
        return {"file_id": values["file_id"], "file_path": values["file_id"]}

    def close(self):
        with self._changed:
            self._poll_number += 1
            self._changed.notify_all()
        super().close()


_HANDLERS = {
    "getMe": "_get_me",
    "getUpdates": "_get_updates",
    "sendMessage": "_send_message",
    "sendDocument": "_send_document",
    "editMessageText": "_edit_message",
    "answerCallbackQuery": "_answer_press",
    "getFile": "_get_file",
}


def _parse_body(request):
    if (content_type := request.headers["Content-Type"]) == "application/json":
        return request.json()
    header = f"Content-Type: {content_type}\r\n\r\n".encode()
    values = {}
    for part in message_from_bytes(header + request.body, policy=policy.HTTP).iter_parts():
        content, name = part.get_payload(decode=True), part.get_filename()
        key = part.get_param("name", header="content-disposition")
        values[key] = (name, content) if name else content.decode()
    return values


def _validate_content(values):
    text, markup = values["text"].strip(), values.get("reply_markup", {"inline_keyboard": []})
    if not text:
        raise ApiError(400, "Bad Request: message text is empty")
    if len(text.encode("utf-16-le")) > 2 * 4096:
        raise ApiError(400, "Bad Request: message is too long")
    for button in itertools.chain(*markup["inline_keyboard"]):
        if not 1 <= len(button["callback_data"].encode()) <= 64:
            raise ApiError(400, "Bad Request: BUTTON_DATA_INVALID")
    return {"text": text, "reply_markup": markup}
