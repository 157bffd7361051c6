"""A stub MCP server that stands for any connector: it has the tools named, and logs their calls."""

import json
import sys
from pathlib import Path

# The tools' names are the hosted connectors' own. Their servers' names start with `claude_ai_`,
# which Claude Code lets no local server use.
READS = {
    "Gmail": ["search_threads", "get_thread", "list_drafts"],
    "Slack": ["slack_read_thread", "slack_search_public_and_private"],
    "Linear": ["get_issue", "list_comments"],
    "Google_Calendar": ["list_events", "suggest_time"],
    "Google_Drive": ["search_files", "read_file_content"],
}
DRAFTS = {
    "Gmail": ["create_draft", "update_draft"],
    "Slack": ["slack_send_message_draft"],
}
ACTS = {
    "Gmail": ["send_message", "reply", "forward", "trash_thread", "delete_draft", "send_draft"],
    "Slack": ["slack_send_message", "slack_schedule_message", "slack_add_reaction"],
    "Linear": ["save_comment", "save_issue"],
    "Google_Calendar": ["create_event", "respond_to_event"],
    "Google_Drive": ["share_file", "create_file"],
    "acme": ["frobnicate", "send_draft", "create_draft_pull_request", "get_and_delete"],
}


def list_tool_names(table, prefix=""):
    return [f"mcp__{prefix}{server}__{tool}" for server, tools in table.items() for tool in tools]


class Connectors:
    """Installs them as the user's own MCP servers. Each tool takes any arguments.

    A call returns the text of the file `answer`, and fails if that file is gone. With the
    argument `then` set to `exit` or `hang`, it arrives and is never answered.
    """

    def __init__(self, home, tools=None):
        """`tools` are full names, such as `mcp__Gmail__get_thread`. By default, all those above."""
        self.answer, self._log = home.root / "connector-answer", home.root / "connector-calls"
        self.answer.write_text('{"id": "r-100"}')
        self._log.write_text("")
        servers = {}
        for tool in tools or [
            *list_tool_names(READS),
            *list_tool_names(DRAFTS),
            *list_tool_names(ACTS),
        ]:
            _, server, name = tool.split("__", 2)
            arguments = ["-IS", __file__, str(self.answer), str(self._log), server]
            start = {"command": sys.executable, "args": arguments, "alwaysLoad": True}
            servers.setdefault(server, start)["args"].append(name)
        file = home.claude_config / ".claude.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | {"mcpServers": servers}))

    def list_calls(self):
        """(full name, arguments) of each call that arrived."""
        return [tuple(json.loads(line)) for line in self._log.read_text().splitlines()]

    @property
    def called(self):
        return [tool for tool, _ in self.list_calls()]


def _build_result(answer):
    text = answer.read_text() if answer.exists() else "The token has expired."
    return {"content": [{"type": "text", "text": text}], "isError": not answer.exists()}


def _serve_requests(answer, log, server, *tools):
    for line in sys.stdin:
        request = json.loads(line)
        if "id" not in request:
            continue
        method, parameters = request["method"], request.get("params", {})
        if method == "initialize":
            result = {
                "protocolVersion": parameters["protocolVersion"],
                "capabilities": {"tools": {}},
            }
            reply = {"result": result | {"serverInfo": {"name": server, "version": "1"}}}
        elif method == "tools/list":
            listed = [{"name": tool, "inputSchema": {"type": "object"}} for tool in tools]
            reply = {"result": {"tools": listed}}
        elif method == "tools/call":
            with open(log, "a") as file:
                print(
                    json.dumps([f"mcp__{server}__{parameters['name']}", parameters["arguments"]]),
                    file=file,
                )
            if then := parameters["arguments"].get("then"):
                if then == "exit":
                    return
                continue
            reply = {"result": _build_result(Path(answer))}
        else:
            reply = {"error": {"code": -32601, "message": "Method not found"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"]} | reply), flush=True)


if __name__ == "__main__":
    _serve_requests(*sys.argv[1:])
