"""An MCP server whose one tool puts a question to the user, which opens a dialog."""

import json
import sys

QUESTION = "Which calendar do you mean?"
TOOL = "mcp__planner__get_events"


def install_connector(home):
    server = {"command": sys.executable, "args": ["-IS", __file__], "alwaysLoad": True}
    file = home.claude_config / ".claude.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"mcpServers": {"planner": server}}))


def _build_reply(request):
    if request["method"] == "tools/call":
        form = {"type": "object", "properties": {"calendar": {"type": "string"}}}
        question = {"message": QUESTION, "requestedSchema": form}
        return {"id": "question", "method": "elicitation/create", "params": question}
    if request["method"] == "initialize":
        result = {"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}}
        return {"result": result | {"serverInfo": {"name": "planner", "version": "1"}}}
    if request["method"] == "tools/list":
        return {"result": {"tools": [{"name": "get_events", "inputSchema": {"type": "object"}}]}}
    return {"error": {"code": -32601, "message": "Method not found"}}


if __name__ == "__main__":
    for request in map(json.loads, sys.stdin):
        if "id" in request and "method" in request:
            print(
                json.dumps({"jsonrpc": "2.0", "id": request["id"]} | _build_reply(request)),
                flush=True,
            )
