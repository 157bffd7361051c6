"""Setting up each agent's pinned program in a test home, on the home's scripted model."""

import json
import shutil

import tomli_w

from tests.support.home import API_KEY, ROOT

PROGRAM_DIRECTORY = ROOT / ".tools/node_modules/.bin"
NODE = shutil.which("node")


def configure_claude(home):
    """Every home has Claude Code."""


def configure_pi(home):
    if not (node := home.bin / "node").exists():  # an older one may be in /usr/bin
        node.symlink_to(NODE)
    for name in ("pi", "srt"):
        (home.bin / name).symlink_to(PROGRAM_DIRECTORY / name)
    directory = home.user / ".pi/agent"
    directory.mkdir(parents=True, exist_ok=True)
    cost = {"input": 1, "output": 10, "cacheRead": 0, "cacheWrite": 0}
    provider = {
        "baseUrl": f"{home.model.url}/v1",
        "api": "openai-completions",
        "apiKey": API_KEY,
        "models": [{"id": "scripted", "cost": cost}],
    }
    (directory / "models.json").write_text(json.dumps({"providers": {"local": provider}}))
    settings = {"defaultProvider": "local", "defaultModel": "scripted", "retry": {"enabled": False}}
    (directory / "settings.json").write_text(json.dumps(settings))
    home.update_settings(pi=str(home.bin / "pi"))


def copy_connectors_to_pi(home, servers):
    entries = {
        name: {"command": server["command"], "args": server["args"], "exposure": "direct"}
        for name, server in servers.items()
    }
    (home.user / ".pi/agent/mcp.json").write_text(json.dumps({"mcpServers": entries}))


def configure_codex(home, model="scripted"):
    (home.bin / "codex").symlink_to(PROGRAM_DIRECTORY / "codex")
    provider = {
        "name": "local",
        "base_url": f"{home.model.url}/v1",
        "env_key": next(name for name, value in home.env.items() if value == API_KEY),
        "request_max_retries": 0,
        "stream_max_retries": 0,
    }
    settings = {"model": model, "model_provider": "local", "model_providers": {"local": provider}}
    (home.user / ".codex").mkdir(exist_ok=True)
    (home.user / ".codex/config.toml").write_text(tomli_w.dumps(settings))
    home.update_settings(codex=str(home.bin / "codex"))


def copy_connectors_to_codex(home, servers):
    entries = {
        name: {"command": server["command"], "args": server["args"], "required": True}
        for name, server in servers.items()
    }
    with (home.user / ".codex/config.toml").open("ab") as file:
        tomli_w.dump({"mcp_servers": entries}, file)


def select_agent(home, name):
    """Make `name` the home's only agent."""
    SETUP[name](home)
    home.update_settings(agent=name)
    if name != "claude":
        (home.bin / "claude").unlink()


def share_connectors(home):
    """Give the home's agent the MCP servers that `Connectors` installed for Claude Code."""
    if copy_connectors := CONNECTOR_SETUP.get(home.settings.get("agent")):
        state = json.loads((home.claude_config / ".claude.json").read_text())
        copy_connectors(home, state["mcpServers"])


CONNECTOR_SETUP = {
    "pi": copy_connectors_to_pi,
    "codex": copy_connectors_to_codex,
}
SETUP = {
    "claude": configure_claude,
    "pi": configure_pi,
    "codex": configure_codex,
}
