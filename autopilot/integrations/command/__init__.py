"""`source: command`: items printed by a shell command."""
