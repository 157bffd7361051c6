"""The Responses wire protocol of the scripted model, which Codex uses.

Scripts name tools as Claude Code does, and a call is translated to what the request offers.
"""

import json
import shlex
import uuid

from tests.fakes.server import HttpReply


def build_usage_limit(resets_at):
    error = {"type": "usage_limit_reached", "message": "Limit", "resets_at": int(resets_at)}
    headers = {
        "x-codex-primary-used-percent": "100",
        "x-codex-primary-window-minutes": "300",
        "x-codex-primary-reset-at": str(int(resets_at)),
    }
    return HttpReply(429, {"error": error}, headers)


def _join_text(content):
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def _list_tool_names(tools):
    names = []
    for tool in tools:
        prefix = f"{tool['name']}__" if tool.get("name", "").startswith("mcp__") else ""
        if tool["type"] == "namespace":
            names += [prefix + member["name"] for member in tool["tools"]]
        else:
            names.append(tool.get("name", tool["type"]))
    return names


def decode_request(body):
    """Return `body` in the Messages format."""
    system_texts, messages, tools = [body.get("instructions", "")], [], body.get("tools") or []
    for item in body["input"]:
        kind, role = item.get("type", "message"), item.get("role")
        if "tools" in item:
            tools = tools + item["tools"]
        elif kind.endswith("_output"):
            result = {"type": "tool_result", "content": _join_text(item["output"])}
            messages.append({"role": "user", "content": [result]})
        elif kind.endswith("_call"):
            if not (messages and messages[-1]["role"] == "assistant"):
                messages.append({"role": "assistant", "content": ""})
        elif role in ("system", "developer"):
            system_texts.append(_join_text(item["content"]))
        elif role:
            messages.append({"role": role, "content": _join_text(item["content"])})
    names = _list_tool_names(tools)
    names += ["StructuredOutput"] if body.get("text", {}).get("format") else []
    decoded = {"system": "\n".join(system_texts), "messages": messages}
    return body | decoded | {"tools": [{"name": name} for name in names]}


def encode_reply(blocks, body):
    offered_names = [tool["name"] for tool in body["tools"]]
    items = [_encode_block(block, offered_names) for block in blocks]
    response = {"id": f"resp_{uuid.uuid4().hex}"}
    usage = {"input_tokens": 1000, "output_tokens": 100, "total_tokens": 1100}
    events = [
        {"type": "response.created", "response": response},
        *({"type": "response.output_item.done", "item": item} for item in items),
        {"type": "response.completed", "response": response | {"usage": usage}},
    ]
    text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
    return HttpReply(200, text.encode(), {"Content-Type": "text/event-stream"})


def _encode_block(block, offered_names):
    if block["type"] == "text" or block["name"] == "StructuredOutput":
        text = block["text"] if block["type"] == "text" else json.dumps(block["input"])
        content = [{"type": "output_text", "text": text}]
        return {"type": "message", "role": "assistant", "content": content}
    name, arguments = block["name"], block["input"]
    is_code_mode = "exec" in offered_names
    is_ask_tool = "StructuredOutput" in offered_names and name in ("Read", "Grep")
    if name not in offered_names and not is_ask_tool:
        name, arguments = _translate_call(name, arguments, is_code_mode)
    call = {"call_id": f"call_{uuid.uuid4().hex}"}
    if is_code_mode and name not in offered_names:
        code = f"text(await tools.{name}({json.dumps(arguments)}))"
        return call | {"type": "custom_tool_call", "name": "exec", "input": code}
    if name.startswith("mcp__"):
        call["namespace"], _, name = name.rpartition("__")
    return call | {"type": "function_call", "name": name, "arguments": json.dumps(arguments)}


def _translate_call(name, arguments, is_code_mode):
    """Codex reads files with its shell, and writes them with `apply_patch`."""
    match name:
        case "Bash":
            command = arguments["command"]
        case "Read":
            command = f"cat {_quote_path(arguments['file_path'])}"
        case "Grep":
            command = shlex.join(["grep", "-r", arguments["pattern"], arguments.get("path", ".")])
        case "Write":
            lines = "".join(f"+{line}\n" for line in arguments["content"].splitlines())
            patch = f"*** Begin Patch\n*** Add File: {arguments['file_path']}\n{lines}*** End Patch"
            if is_code_mode:
                return "apply_patch", patch
            command = f"apply_patch <<'EOF'\n{patch}\nEOF"
        case _:
            return name, arguments
    translated = {"cmd": command, "login": False, "yield_time_ms": 30_000}
    if arguments.get("dangerouslyDisableSandbox"):
        translated |= {"sandbox_permissions": "require_escalated", "justification": "Needed"}
    return "exec_command", translated


def _quote_path(path):
    return f"~/{shlex.quote(path[2:])}" if path.startswith("~/") else shlex.quote(path)
