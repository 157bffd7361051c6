"""The hooks of a Codex session."""
