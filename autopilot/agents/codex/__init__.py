"""OpenAI's Codex CLI, driven through its app server."""
