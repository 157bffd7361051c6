"""Claude Code's hooks: its tool names, payload fields and reply formats."""
