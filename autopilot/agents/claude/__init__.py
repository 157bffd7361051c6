"""Claude Code. `agent.ClaudeAgent` is the entry point."""
