"""The Chat Completions wire protocol of the scripted model, which pi and OpenCode use.

Scripts name tools as Claude Code does. A call is translated if the request offers its counterpart.
"""

import json
import uuid

from tests.fakes.server import HttpReply

_ARGUMENT_NAMES = {"file_path": "path"}


def decode_request(body):
    """Return `body` in the Messages format."""
    system_texts, messages = [], []
    for message in body["messages"]:
        role, content = message["role"], message.get("content") or ""
        if role in ("system", "developer"):
            system_texts += [content] if isinstance(content, str) else [p["text"] for p in content]
        elif role == "tool":
            result = {"type": "tool_result", "content": content}
            messages.append({"role": "user", "content": [result]})
        else:
            messages.append({"role": role, "content": content})
    tools = [{"name": tool["function"]["name"]} for tool in body.get("tools", [])]
    return body | {"system": "\n".join(system_texts), "messages": messages, "tools": tools}


def encode_reply(blocks, body):
    offered_names = [tool["name"] for tool in body["tools"]]
    deltas = [{"content": block["text"]} for block in blocks if block["type"] == "text"]
    calls = [block for block in blocks if block["type"] == "tool_use"]
    for index, block in enumerate(calls):
        name, arguments = _translate_call(block["name"], block["input"], offered_names)
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"index": index, "id": f"call_{uuid.uuid4().hex}", "type": "function"}
        deltas.append({"tool_calls": [call | {"function": function}]})
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100}
    last_choice = {"index": 0, "delta": {}, "finish_reason": "tool_calls" if calls else "stop"}
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    chunks.append({"choices": [last_choice], "usage": usage})
    header = {"id": uuid.uuid4().hex, "object": "chat.completion.chunk", "model": body["model"]}
    text = "".join(f"data: {json.dumps(header | chunk)}\n\n" for chunk in chunks)
    return HttpReply(200, f"{text}data: [DONE]\n\n".encode(), {"Content-Type": "text/event-stream"})


def _translate_call(name, arguments, offered_names):
    if name in offered_names or name.lower() not in offered_names:
        return name, arguments
    translated = {_ARGUMENT_NAMES.get(key, key): value for key, value in arguments.items()}
    if name == "Edit":
        edit = {"oldText": translated.pop("old_string"), "newText": translated.pop("new_string")}
        translated["edits"] = [edit]
    return name.lower(), translated
