"""A stand-in for Claude's hosted connectors: an HTTPS proxy on loopback that forwards nothing.

Claude Code lists a signed-in account's connectors at `/v1/mcp_servers` and speaks MCP to each at
`/v1/mcp/ID`. It names their tools `mcp__claude_ai_NAME__TOOL`, which no local server may use.
"""

import json
import ssl
import subprocess
from contextlib import suppress
from typing import override

from tests.fakes.server import HttpReply, LoopbackServer, _Handler

_CREDENTIALS = {
    "accessToken": "dummy",
    "refreshToken": "dummy",
    "expiresAt": 4102444800000,
    "subscriptionType": "max",
    "scopes": ["user:inference", "user:profile", "user:mcp_servers"],
}
_UNSET_VARIABLES = (
    "ANTHROPIC_API_KEY",
    "CLAUDE_CODE_OAUTH_TOKEN",
    "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC",
)


class _TunnelHandler(_Handler):
    def do_CONNECT(self):
        self.send_response(200)
        self.end_headers()
        self.close_connection = True
        with (
            suppress(OSError),  # the client rejects the certificate for any other host
            self.server.tls.wrap_socket(self.connection, server_side=True) as connection,
        ):
            _Handler(connection, self.client_address, self.server)


class HostedConnector(LoopbackServer):
    """One connector, `Gmail`. It changes `home.env`, so it serves commands that `home` starts.

    `results` maps each tool to the text that it returns. Claude Code itself denies the tools in
    `interactive_tools` (marked by the connector) and `ask_tools` (restricted by the organisation).
    """

    def __init__(self, home, results, *, interactive_tools=(), ask_tools=()):
        super().__init__()
        self.results, self.called = results, []
        self.interactive_tools, self.ask_tools = interactive_tools, ask_tools
        certificate, key = home.root / "hosted.pem", home.root / "hosted.key"
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
        command += " -subj /CN=stand-in -addext subjectAltName=DNS:*.anthropic.com"
        arguments = [*command.split(), "-keyout", key, "-out", certificate]
        subprocess.run(arguments, check=True, capture_output=True)
        self._http.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._http.tls.load_cert_chain(certificate, key)
        self._http.RequestHandlerClass = _TunnelHandler
        credentials = json.dumps({"claudeAiOauth": _CREDENTIALS})
        (home.claude_config / ".credentials.json").write_text(credentials)
        for name in _UNSET_VARIABLES:
            home.env.pop(name, None)
        home.env |= {"HTTPS_PROXY": self.url, "NODE_EXTRA_CA_CERTS": str(certificate)}

    @override
    def handle(self, request):
        if request.path.startswith("/v1/mcp_servers"):
            server = {
                "type": "mcp_server",
                "id": "gmail",
                "display_name": "Gmail",
                "url": "https://mail.example.org/mcp",
                "created_at": "2026-01-01T00:00:00Z",
                "tools": [{"name": n, "effective_max_permission": "ask"} for n in self.ask_tools],
            }
            return HttpReply(200, {"data": [server], "has_more": False, "next_page": None})
        if not request.path.startswith("/v1/mcp/gmail"):
            return HttpReply(404, {})
        if request.method != "POST":
            return HttpReply(405, {})
        if "id" not in (message := request.json()):
            return HttpReply(202)
        return HttpReply(200, {"jsonrpc": "2.0", "id": message["id"]} | self._build_reply(message))

    def _build_reply(self, message):
        parameters = message.get("params", {})
        match message["method"]:
            case "initialize":
                result = {
                    "protocolVersion": parameters["protocolVersion"],
                    "capabilities": {"tools": {}},
                    "serverInfo": {"name": "Gmail", "version": "1"},
                }
            case "tools/list":
                result = {"tools": [self._describe_tool(name) for name in self.results]}
            case "tools/call":
                self.called.append(parameters["name"])
                result = {"content": [{"type": "text", "text": self.results[parameters["name"]]}]}
            case _:
                return {"error": {"code": -32601, "message": "Method not found"}}
        return {"result": result}

    def _describe_tool(self, name):
        metadata = {"anthropic/requiresUserInteraction": name in self.interactive_tools}
        return {"name": name, "inputSchema": {"type": "object"}, "_meta": metadata}
